package discovery

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// embed restates a merchant's JSON Schema, of any draft, as part of an OpenAPI
// 3.1 document. Whatever it refers to becomes a component under the prefix,
// because its own references start from a root that the document replaces.
func embed(source []byte, prefix string, components map[string]schema) schema {
	var root any
	decoder := json.NewDecoder(bytes.NewReader(source))
	decoder.UseNumber()
	_ = decoder.Decode(&root) // it was compiled when the site was loaded
	e := embedder{prefix: prefix, components: components, targets: map[string]any{}, names: map[string]string{}, root: root}
	e.index(root)
	return e.convert(root)
}

type embedder struct {
	prefix     string
	components map[string]schema
	root       any
	// targets are the parts that have an anchor or an id, and names the components made so far, by reference.
	targets map[string]any
	names   map[string]string
	// unfinished lists the references whose components are being made.
	unfinished []string
	// inLastRound is set while the copy that ends a circle is made, in which a reference allows anything.
	inLastRound bool
}

// The keywords of draft 2020-12, by what they hold.
var (
	holdSchema  = strings.Fields("items contains additionalProperties unevaluatedItems unevaluatedProperties propertyNames not if then else contentSchema")
	holdList    = strings.Fields("allOf anyOf oneOf prefixItems")
	holdMembers = strings.Fields("properties patternProperties dependentSchemas")
	holdValue   = strings.Fields(`type enum const multipleOf maximum minimum exclusiveMaximum exclusiveMinimum maxLength minLength
		pattern maxItems minItems uniqueItems maxContains minContains maxProperties minProperties required dependentRequired
		format contentEncoding contentMediaType title description default deprecated readOnly writeOnly examples example $comment`)
	// placing says where a schema or its parts are, which no longer holds once it is embedded.
	placing = strings.Fields("$schema $vocabulary $id id $anchor $dynamicAnchor $recursiveAnchor $defs definitions")
)

func (e *embedder) index(value any) {
	switch v := value.(type) {
	case []any:
		for _, item := range v {
			e.index(item)
		}
	case map[string]any:
		for keyword, prefix := range map[string]string{"$anchor": "#", "$dynamicAnchor": "#", "$id": ""} {
			if name, ok := v[keyword].(string); ok {
				e.targets[prefix+name] = v
			}
		}
		for _, member := range v {
			e.index(member)
		}
	}
}

func (e *embedder) convert(value any) schema {
	source, isObject := value.(map[string]any)
	if !isObject && value == false {
		return schema{"not": schema{}}
	}
	source, to := modern(source), schema{}
	for _, keyword := range slices.Sorted(maps.Keys(source)) { // in order, so that components get the same names each time
		held := source[keyword]
		_, isBool := held.(bool)
		switch {
		case slices.Contains(placing, keyword):
		case keyword == "$ref" || keyword == "$dynamicRef" || keyword == "$recursiveRef":
			ref, _ := held.(string)
			if !e.inLastRound {
				maps.Copy(to, reference(e.component(ref)))
			}
		case slices.Contains(holdValue, keyword), strings.HasPrefix(keyword, "x-"), isBool && keyword == "additionalProperties":
			to[keyword] = held
		case slices.Contains(holdSchema, keyword):
			to[keyword] = e.convert(held)
		case slices.Contains(holdList, keyword):
			items, _ := held.([]any)
			list := make([]schema, len(items))
			for i, item := range items {
				list[i] = e.convert(item)
			}
			to[keyword] = list
		case slices.Contains(holdMembers, keyword):
			named, _ := held.(map[string]any)
			members := map[string]schema{}
			for _, name := range slices.Sorted(maps.Keys(named)) {
				members[name] = e.convert(named[name])
			}
			to[keyword] = members
		default: // the gateway ignores it, and OpenAPI tools refuse it under its own name
			to["x-"+keyword] = held
		}
	}
	return to
}

// modern respells the keywords of earlier drafts.
func modern(old map[string]any) map[string]any {
	s := maps.Clone(old)
	if tuple, ok := s["items"].([]any); ok {
		s["prefixItems"], s["items"] = tuple, s["additionalItems"]
		delete(s, "additionalItems")
	}
	for exclusive, bound := range map[string]string{"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"} {
		if s[exclusive] == true {
			s[exclusive] = s[bound]
			delete(s, bound)
		} else if s[exclusive] == false {
			delete(s, exclusive)
		}
	}
	if dependencies, ok := s["dependencies"].(map[string]any); ok {
		required, schemas := map[string]any{}, map[string]any{}
		for name, dependency := range dependencies {
			if _, isList := dependency.([]any); isList {
				required[name] = dependency
			} else {
				schemas[name] = dependency
			}
		}
		s["dependentRequired"], s["dependentSchemas"] = required, schemas
		delete(s, "dependencies")
	}
	return s
}

var (
	notInName      = regexp.MustCompile(`[^\w.-]+`)
	pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")
)

// component returns the name under which a reference's target is a component, and makes it one the first time.
// A reference that would close a circle gets a copy that refers to nothing, since directories
// such as @agentcash/discovery follow a circle until they crash.
func (e *embedder) component(ref string) string {
	closesCircle := slices.Contains(e.unfinished, ref)
	key := ref
	if closesCircle {
		key += " inner"
	}
	if name, known := e.names[key]; known {
		return name
	}
	wanted := strings.TrimSuffix(e.prefix+"."+notInName.ReplaceAllString(key[strings.LastIndexAny(key, "/#")+1:], "_"), ".")
	name := wanted
	for n := 2; e.components[name] != nil; n++ {
		name = wanted + "-" + strconv.Itoa(n)
	}
	e.names[key] = name
	e.components[name] = schema{} // which keeps the name while the target is converted

	inner := *e
	inner.unfinished = append(slices.Clip(e.unfinished), ref)
	inner.inLastRound = closesCircle
	e.components[name] = inner.convert(e.resolve(ref))
	return name
}

// resolve finds a reference's target, or nil, which allows anything.
func (e *embedder) resolve(ref string) any {
	if target, named := e.targets[ref]; named {
		return target
	}
	resource, fragment, _ := strings.Cut(ref, "#")
	at := e.root
	if resource != "" {
		at = e.targets[resource]
	}
	fragment, _ = url.PathUnescape(fragment)
	for _, token := range strings.Split(fragment, "/")[1:] {
		object, _ := at.(map[string]any)
		list, _ := at.([]any)
		at = object[pointerEscapes.Replace(token)]
		if i, err := strconv.Atoi(token); err == nil && i >= 0 && i < len(list) {
			at = list[i]
		}
	}
	return at
}
