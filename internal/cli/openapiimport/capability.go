package openapiimport

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

func (op *operation) capability(basePath string) (Capability, error) {
	if slices.Contains([]string{http.MethodOptions, http.MethodTrace, http.MethodConnect}, op.method) {
		return Capability{}, fmt.Errorf("%s requests are not sold", op.method)
	}
	parameters, err := op.parameters()
	if err != nil {
		return Capability{}, err
	}
	c := Capability{
		ID:          op.id,
		Name:        oneLine(op.Summary, maxNameChars),
		Description: cmp.Or(op.Description, op.Summary, op.item.Description, op.item.Summary),
	}

	// The body comes first and the path last, since only a path parameter is free to change its name.
	in := newInput(op)
	if c.BodyType, err = in.addBody(); err != nil {
		return Capability{}, err
	}
	if c.Query, err = in.addQuery(parameters[openapi3.ParameterInQuery]); err != nil {
		return Capability{}, err
	}
	if c.Route, err = op.route(basePath, in, parameters[openapi3.ParameterInPath]); err != nil {
		return Capability{}, err
	}
	if c.Input, err = in.finish(); err != nil {
		return Capability{}, err
	}
	for _, p := range slices.Concat(parameters[openapi3.ParameterInHeader], parameters[openapi3.ParameterInCookie]) {
		if p.Required && !slices.Contains([]string{"accept", "content-type", "idempotency-key"}, strings.ToLower(p.Name)) {
			op.notef("the backend requires the %s %q; supply it with backend_header or forward_headers", p.In, p.Name)
		}
	}
	return c, nil
}

// parameters groups the parameters by place, without those that carry a credential.
// The operation's own replace those of its path.
func (op *operation) parameters() (map[string][]*openapi3.Parameter, error) {
	type key struct{ in, name string }
	omit := map[key]bool{}
	if op.doc.Components != nil {
		for _, scheme := range op.doc.Components.SecuritySchemes {
			if scheme != nil && scheme.Value != nil {
				omit[key{scheme.Value.In, scheme.Value.Name}] = true
			}
		}
	}
	places := map[string][]*openapi3.Parameter{}
	for _, ref := range slices.Concat(op.Parameters, op.item.Parameters) {
		if ref == nil || ref.Value == nil {
			return nil, errors.New("one of its parameters is empty")
		}
		p := ref.Value
		if err := remoteError(p.Extensions); err != nil {
			return nil, err
		}
		if !slices.Contains([]string{"path", "query", "header", "cookie"}, p.In) {
			return nil, fmt.Errorf("the parameter %q is in %q, which is not path, query, header or cookie", p.Name, p.In)
		}
		if k := (key{p.In, p.Name}); !omit[k] {
			omit[k] = true
			places[p.In] = append(places[p.In], p)
		}
	}
	return places, nil
}

// secured reports whether the document says that the operation needs a credential.
func (op *operation) secured() bool {
	choices := *cmp.Or(op.Security, &op.doc.Security)
	return len(choices) > 0 && !slices.ContainsFunc(choices, func(needs openapi3.SecurityRequirement) bool { return len(needs) == 0 })
}

var (
	template = regexp.MustCompile(`\{([^{}]+)\}`)
	origin   = regexp.MustCompile(`^[^/]*//[^/]*|^[^/]+\.[^/]+`)
	// unsafeInPath is what cannot stand in a bare Caddyfile token and in a URL's path alike.
	unsafeInPath = regexp.MustCompile(`[^\w.~!$&'()+,;=:@%-]`)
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
		if template.MatchString(segment) {
			segments[i] = "{" + in.addSegment(segment, parameters) + "}"
		} else {
			segments[i] = unsafeInPath.ReplaceAllStringFunc(segment, url.PathEscape)
		}
	}
	return route.Parse(op.method, strings.Join(segments, "/"))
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
