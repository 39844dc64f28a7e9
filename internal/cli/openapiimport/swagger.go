package openapiimport

import (
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi2"
	"github.com/getkin/kin-openapi/openapi2conv"
	"github.com/getkin/kin-openapi/openapi3"
	"go.yaml.in/yaml/v4"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

var version2 = regexp.MustCompile(`\bswagger["']?\s*:\s*["']?2`)

// convertSwagger reads a Swagger 2.0 document as OpenAPI 3.
func convertSwagger(text []byte, loader *openapi3.Loader, location *url.URL) (doc *openapi3.T, err error) {
	defer func() { // the converter trusts its input
		if cause := recover(); cause != nil {
			err = fmt.Errorf("this Swagger 2.0 document is malformed: %v", cause)
		}
	}()
	if !json.Valid(text) {
		if text, err = yamlToJSON(quoteNumbers(text)); err != nil {
			return nil, err
		}
	}
	var old openapi2.T
	if err := json.Unmarshal(text, &old); err != nil {
		return nil, err
	}
	for _, item := range old.Paths {
		if item == nil {
			continue
		}
		for _, op := range item.Operations() {
			spellOut(&old, item, op)
		}
		item.Parameters = nil
	}
	old.Parameters = nil
	old.Host = "" // only the base path matters
	return openapi2conv.ToV3WithLoader(&old, loader, location)
}

// spellOut gives an operation what it inherits and Swagger's defaults, which the converter does not apply.
func spellOut(doc *openapi2.T, item *openapi2.PathItem, op *openapi2.Operation) {
	var parameters openapi2.Parameters
	for _, p := range slices.Concat(op.Parameters, item.Parameters) {
		if shared := doc.Parameters[strings.TrimPrefix(p.Ref, "#/parameters/")]; shared != nil {
			p = shared
		}
		isSame := func(other *openapi2.Parameter) bool { return other.In == p.In && other.Name == p.Name }
		if p.Ref == "" && slices.ContainsFunc(parameters, isSame) {
			continue
		}
		if p.CollectionFormat == "" {
			p.CollectionFormat = "csv"
		}
		parameters = append(parameters, p)
	}
	op.Parameters = parameters

	if op.Consumes == nil {
		op.Consumes = doc.Consumes
	}
	if op.Produces == nil {
		op.Produces = doc.Produces
	}
	hasForm := slices.ContainsFunc(parameters, func(p *openapi2.Parameter) bool { return p.In == "formData" })
	hasFile := slices.ContainsFunc(parameters, func(p *openapi2.Parameter) bool { return p.Type.Is("file") })
	onlyMultipart := slices.Contains(op.Consumes, pipeline.MultipartBody) && !slices.Contains(op.Consumes, pipeline.FormBody)
	switch {
	case hasFile || hasForm && onlyMultipart:
		op.Consumes = []string{pipeline.MultipartBody}
	case hasForm:
		op.Consumes = []string{pipeline.FormBody}
	case len(op.Consumes) == 0:
		op.Consumes = []string{pipeline.JSONBody}
	}
}

func yamlToJSON(text []byte) ([]byte, error) {
	var root yaml.Node
	if err := yaml.Unmarshal(text, &root); err != nil {
		return nil, err
	}
	keepAsText(&root)
	var value any
	if err := root.Decode(&value); err != nil {
		return nil, err
	}
	return json.Marshal(value)
}

// keepAsText marks what JSON can hold only as text: keys, such as the status 200, and dates.
func keepAsText(n *yaml.Node) {
	for i, child := range n.Content {
		isKey := n.Kind == yaml.MappingNode && i%2 == 0 && child.ShortTag() != "!!merge"
		if child.Kind == yaml.ScalarNode && (isKey || child.ShortTag() == "!!timestamp") {
			child.Tag = "!!str"
		}
		keepAsText(child)
	}
}
