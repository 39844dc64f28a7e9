package openapiimport

import (
	"cmp"
	"errors"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

var (
	template = regexp.MustCompile(`\{([^{}]+)\}`)
	origin   = regexp.MustCompile(`^[^/]*//[^/]*|^[^/]+\.[^/]+`)
	// unsafeInPath is what cannot stand in a bare Caddyfile token and in a URL's path alike.
	unsafeInPath = regexp.MustCompile(`[^\w.~!$&'()+,;=:@%-]`)

	// greedyMarks are how routers write a parameter that takes slashes: {+name}, {name+}, {*name} or {name:path}.
	greedyMarks = regexp.MustCompile(`^[+*]+|(\+|\*|:path)$`)
	// pathName is the only sign that FastAPI leaves of {file_path:path}.
	pathName = regexp.MustCompile(`^((?i:(.*[_-]|file|full|sub)?path)|.*[a-z]Path)$`)
	// encodedPath is how GitLab describes a parameter such as team%2Fapp.
	encodedPath = regexp.MustCompile(`(?i)URL[- ]encoded.{0,30}\bpath|%2F`)
)

// route writes the operation's route and adds its parameters to the input.
func (op *operation) route(basePath string, in *input, parameters []*openapi3.Parameter) (route.Route, error) {
	if !strings.HasPrefix(op.path, "/") || strings.ContainsAny(op.path, "?#") {
		return route.Route{}, errors.New("a route must start with / and cannot depend on a query or a fragment")
	}
	path := op.path
	if base := strings.Trim(cmp.Or(basePath, op.serverPath()), "/"); base != "" && base != "." {
		path = "/" + base + path
	}
	segments := strings.Split(path, "/")
	for i, segment := range segments {
		if !template.MatchString(segment) {
			segments[i] = unsafeInPath.ReplaceAllStringFunc(segment, url.PathEscape)
			continue
		}
		p := declaration(segment, parameters)
		name := in.addSegment(segment, p)
		segments[i] = "{" + name + op.slashes(segment, p, i == len(segments)-1) + "}"
	}
	return route.Parse(op.method, strings.Join(segments, "/"))
}

// declaration finds the first parameter of a segment. One that the document does not declare is a string.
func declaration(segment string, parameters []*openapi3.Parameter) *openapi3.Parameter {
	written := template.FindStringSubmatch(segment)[1]
	name := greedyMarks.ReplaceAllString(written, "")
	for _, p := range parameters {
		if p.Name == written || p.Name == name {
			return p
		}
	}
	return &openapi3.Parameter{Name: name, Schema: openapi3.NewStringSchema().NewRef()}
}

// slashes returns the mark by which a route lets the parameter hold slashes, if the document
// suggests that it does. OpenAPI itself has no word for that.
func (op *operation) slashes(segment string, p *openapi3.Parameter, isLast bool) string {
	from := resolved(p.Schema)
	if !from.Type.IsEmpty() && !mayBe(from, "string") {
		return ""
	}
	written := template.FindStringSubmatch(segment)[1]
	isGreedy := p.Extensions["x-multi-segment"] == true || p.AllowReserved || greedyMarks.MatchString(written) ||
		from.Format == "path" || isLast && pathName.MatchString(p.Name)
	isEncoded := encodedPath.MatchString(p.Description)
	hasSlash := func(value any) bool {
		text, _ := value.(string)
		return strings.Contains(text, "/")
	}

	switch {
	case isGreedy && !isEncoded && isLast && segment == "{"+written+"}" && !op.hasPathsBeneath():
		op.notef("%q takes the rest of the path, so everything beneath the route is sold; "+
			"if it holds no slashes, remove the ... from the route", p.Name)
		return "..."
	case isGreedy || isEncoded || slices.ContainsFunc(slices.Concat(examplesOf(p), from.Enum), hasSlash):
		op.notef("%q may hold slashes, written as %%2F; if the backend decodes them before it routes, "+
			"remove the %%2F from the route", p.Name)
		return "%2F"
	}
	return ""
}

// hasPathsBeneath reports whether the document has a longer path that a subtree in place of the
// last segment would cover. That may be an operation which the merchant does not sell.
func (op *operation) hasPathsBeneath() bool {
	own := strings.Split(op.path, "/")
	folder := own[:len(own)-1]
	mayBeSame := func(a, b string) bool { return a == b || template.MatchString(a) || template.MatchString(b) }
	for path := range op.doc.Paths.Map() {
		other := strings.Split(path, "/")
		if len(other) > len(own) && slices.EqualFunc(folder, other[:len(folder)], mayBeSame) {
			return true
		}
	}
	return false
}

// serverPath is the path of the operation's first server.
func (op *operation) serverPath() string {
	servers := slices.Concat(*cmp.Or(op.Servers, new(openapi3.Servers)), op.item.Servers, op.doc.Servers)
	if len(servers) == 0 || servers[0] == nil {
		return ""
	}
	address := servers[0].URL
	for _, name := range slices.Sorted(maps.Keys(servers[0].Variables)) {
		if variable := servers[0].Variables[name]; variable != nil {
			address = strings.ReplaceAll(address, "{"+name+"}", variable.Default)
		}
	}
	address, _, _ = strings.Cut(address, "?")
	// A variable without a default, such as {baseUrl}, stands for the origin.
	return template.ReplaceAllString(origin.ReplaceAllString(strings.TrimPrefix(address, "./"), ""), "")
}
