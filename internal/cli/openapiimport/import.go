// Package openapiimport turns the operations of an OpenAPI or Swagger document into
// capability blocks for a Caddyfile.
package openapiimport

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// Options selects operations and sets what the document cannot say.
type Options struct {
	// Tags and Operations select the operations that match any of them. With neither, all are selected.
	// An operation is named by its operationId or by the capability id that it gets.
	Tags, Operations []string
	// BasePath is put before every route. By default it is the path of the document's first server.
	BasePath string
}

// Capability is one operation, as the gateway will sell it.
type Capability struct {
	ID, Name, Description string
	Route                 route.Route
	// Query names the input fields that travel in the query although the method has a body.
	Query []string
	// BodyType is empty for JSON.
	BodyType string
	// Input is a JSON Schema, or empty for an operation that takes nothing.
	Input []byte
	// Output is a JSON Schema, or empty if the document describes no JSON result.
	Output []byte
}

// Remark is something that the merchant should know about an operation.
type Remark struct {
	Operation string
	Text      string
}

// Result is what became of the selected operations.
type Result struct {
	Capabilities []Capability
	// Skipped are the operations that no capability can express.
	Skipped []Remark
	// Notes are about capabilities that differ from their operation or need more configuration.
	Notes []Remark
	// Secured counts the capabilities whose backend expects a credential.
	Secured int
}

// File imports the document at a path or a URL. It fetches nothing but that URL and the files beside it.
func File(location string, options Options) (Result, error) {
	from, err := newSource(location)
	if err != nil {
		return Result{}, err
	}
	doc, err := load(from)
	if err != nil {
		return Result{}, fmt.Errorf("reading %s: %w", from.label, err)
	}
	operations, unreadable := listOperations(doc)
	selected, err := options.filter(operations)
	if err != nil {
		return Result{}, err
	}

	result := Result{Skipped: unreadable}
	var routes route.Table[struct{}]
	for _, op := range selected {
		capability, err := op.capability(options.BasePath)
		if err == nil {
			err = routes.Add(withoutSubtree(capability.Route), struct{}{})
		}
		if err != nil {
			result.Skipped = append(result.Skipped, Remark{op.String(), err.Error()})
			continue
		}
		result.Capabilities = append(result.Capabilities, capability)
		if op.secured() {
			result.Secured++
		}
		for _, note := range op.notes {
			result.Notes = append(result.Notes, Remark{op.String(), note})
		}
	}
	return result, nil
}

// withoutSubtree is for finding overlaps: /a/{x} would take the paths of /a/{y...} that have no slash.
func withoutSubtree(r route.Route) route.Route {
	return route.MustParse(r.Method, r.Template(func(name string) string { return "{" + name + "}" }))
}

func (o Options) filter(operations []*operation) ([]*operation, error) {
	for _, tag := range o.Tags {
		if !slices.ContainsFunc(operations, func(op *operation) bool { return op.tagged(tag) }) {
			return nil, fmt.Errorf("no operation has the tag %q", tag)
		}
	}
	for _, name := range o.Operations {
		if !slices.ContainsFunc(operations, func(op *operation) bool { return op.named(name) }) {
			return nil, fmt.Errorf("no operation has the id %q", name)
		}
	}
	if len(o.Tags)+len(o.Operations) == 0 {
		return operations, nil
	}
	return slices.DeleteFunc(operations, func(op *operation) bool {
		return !slices.ContainsFunc(o.Tags, op.tagged) && !slices.ContainsFunc(o.Operations, op.named)
	}), nil
}

// operation is an operation of the document with what surrounds it.
type operation struct {
	*openapi3.Operation
	doc              *description
	item             *openapi3.PathItem
	id, method, path string
	notes            []string
}

// listOperations names every operation before any is filtered out, so that an id does not depend on the filter.
func listOperations(doc *description) (operations []*operation, unreadable []Remark) {
	ids := names{}
	items := doc.Paths.Map()
	for _, path := range slices.Sorted(maps.Keys(items)) {
		item := items[path]
		if item == nil {
			continue
		}
		if err := remoteError(item.Extensions); err != nil {
			unreadable = append(unreadable, Remark{strconv.Quote(path), err.Error()})
		}
		byMethod := item.Operations()
		for _, method := range slices.Sorted(maps.Keys(byMethod)) {
			op := &operation{Operation: byMethod[method], doc: doc, item: item, method: method, path: path}
			op.id = ids.claim(cmp.Or(identifier(op.OperationID), identifier(strings.ToLower(method)+path)))
			operations = append(operations, op)
		}
	}
	return operations, unreadable
}

func (op *operation) String() string {
	return fmt.Sprintf("%s (%s)", op.id, oneLine(op.method+" "+op.path, maxNameChars))
}

func (op *operation) tagged(tag string) bool { return slices.Contains(op.Tags, tag) }

func (op *operation) named(name string) bool { return name == op.id || name == op.OperationID }

func (op *operation) notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(op.notes, note) {
		op.notes = append(op.notes, note)
	}
}

const maxIDChars = 64

var (
	notLetters = regexp.MustCompile(`^[^A-Za-z]+`)
	slashes    = regexp.MustCompile(`[{}]*/[{}/]*`)
	notInID    = regexp.MustCompile(`[^A-Za-z0-9_.-]+`)
)

// identifier is the nearest valid capability id to text, which may be nothing.
func identifier(text string) string {
	text = slashes.ReplaceAllString(notLetters.ReplaceAllString(text, ""), ".")
	return strings.TrimRight(notInID.ReplaceAllString(text, "_"), "_.")
}

// names hands out distinct names. It maps a taken name to the last number tried after it.
type names map[string]int

func (n names) claim(wanted string) string {
	wanted = wanted[:min(len(wanted), maxIDChars)]
	name := wanted
	for n[name] > 0 {
		n[wanted]++
		suffix := "_" + strconv.Itoa(n[wanted])
		name = wanted[:min(len(wanted), maxIDChars-len(suffix))] + suffix
	}
	n[name] = 1
	return name
}
