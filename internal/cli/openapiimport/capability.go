package openapiimport

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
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
	c.Output = op.output()
	op.noteUnsoldAnswers()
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
