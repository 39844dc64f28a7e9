package schema

import (
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Backends do not all tell names apart as JSON does. A field under another spelling would pass the
// schema unchecked, and be read in place of the one that was checked and priced.

// Fold reduces a field's name to what a backend that ignores case compares.
func Fold(name string) string {
	return strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, name)
}

var (
	// underscores is what PHP makes of a name.
	underscores = strings.NewReplacer(".", "_", " ", "_", "[", "_")
	separators  = strings.NewReplacer("_", "", "-", "")
)

// Plain reduces a name to what lenient backends compare. Many ignore case, and Protocol Buffers
// read pageCount as page_count. A separator at the start stays, since _id is not id.
func Plain(name string) string {
	name = underscores.Replace(Fold(name))
	words := strings.TrimLeft(name, "_-")
	return name[:len(name)-len(words)] + separators.Replace(words)
}

// Readings lists the Plain names that some backend would take a name for. Rails, PHP and
// Express read n[], n[x] or [n] as n.
func Readings(name string) []string {
	if !strings.ContainsAny(name, " []\x00") {
		return []string{Plain(name)}
	}
	base := strings.TrimLeft(name, " []")
	if end := strings.IndexAny(base, "[]\x00"); end >= 0 {
		base = base[:end]
	}
	return []string{Plain(name), Plain(base), Plain(strings.TrimLeft(name, " "))}
}

// Misspelled is the message for a field that was sent under a name that only some backends take for it.
const Misspelled = "must be given under its own name, in its own letter case and without brackets"

// shape is all the schemas that may apply to one place in an input. Its children are
// found as they are needed, and kept for the other items of an array.
type shape struct {
	nodes      []*node
	properties map[string]*shape
	others     *shape
	items      *shape
}

func newShape(nodes []*node) *shape {
	s := new(shape)
	seen := map[*node]bool{}
	for i := 0; i < len(nodes); i++ {
		if n := nodes[i]; !seen[n] {
			seen[n] = true
			s.nodes = append(s.nodes, n)
			nodes = append(nodes, n.inPlace...)
		}
	}
	return s
}

// misspelled returns the path of a declared field, at any depth, for which the value has another spelling.
func (s *shape) misspelled(value any) (path []string) {
	if len(s.nodes) == 0 {
		return nil
	}
	switch v := value.(type) {
	case []any:
		for i, item := range v {
			if path := s.item().misspelled(item); path != nil {
				return append([]string{strconv.Itoa(i)}, path...)
			}
		}
	case map[string]any:
		for name, member := range v {
			if declared, found := s.mistakenFor(name); found {
				return []string{declared}
			}
			if declared, found := s.reachesInto(name, v); found {
				return []string{declared}
			}
			if !isContainer(member) {
				continue
			}
			if path := s.member(name).misspelled(member); path != nil {
				return append([]string{name}, path...)
			}
		}
	}
	return nil
}

func isContainer(value any) bool {
	switch value.(type) {
	case []any, map[string]any:
		return true
	}
	return false
}

func (s *shape) declares(name string) bool {
	return slices.ContainsFunc(s.nodes, func(n *node) bool { return n.properties[name] != nil })
}

// mistakenFor returns the declared field that some backend would read an undeclared name as.
func (s *shape) mistakenFor(name string) (string, bool) {
	if s.declares(name) {
		return "", false
	}
	for _, reading := range Readings(name) {
		for _, n := range s.nodes {
			if declared, found := n.plainNames[reading]; found {
				return declared, true
			}
		}
	}
	return "", false
}

// reachesInto returns the declared object that an undeclared name would set a
// member of, among these fields. Spring and ASP.NET read o.pages as o's pages.
func (s *shape) reachesInto(name string, fields map[string]any) (string, bool) {
	head, _, dotted := strings.Cut(name, ".")
	if !dotted || s.declares(name) {
		return "", false
	}
	declared, found := head, s.declares(head)
	if !found {
		declared, found = s.mistakenFor(head)
	}
	if !found {
		return "", false
	}
	_, sentAsObject := fields[declared].(map[string]any)
	hasProperties := slices.ContainsFunc(s.member(declared).nodes, func(n *node) bool { return len(n.properties) > 0 })
	return declared, sentAsObject || hasProperties
}

func (s *shape) item() *shape {
	if s.items == nil {
		var nodes []*node
		for _, n := range s.nodes {
			nodes = append(nodes, n.items...)
		}
		s.items = newShape(nodes)
	}
	return s.items
}

func (s *shape) member(name string) *shape {
	if !s.declares(name) {
		if s.others == nil {
			s.others = s.newMember(name)
		}
		return s.others
	}
	if s.properties == nil {
		s.properties = map[string]*shape{}
	}
	if s.properties[name] == nil {
		s.properties[name] = s.newMember(name)
	}
	return s.properties[name]
}

func (s *shape) newMember(name string) *shape {
	var nodes []*node
	for _, n := range s.nodes {
		nodes = append(nodes, n.members...)
		if declared := n.properties[name]; declared != nil {
			nodes = append(nodes, declared)
		} else {
			nodes = append(nodes, n.others...)
		}
	}
	return newShape(nodes)
}
