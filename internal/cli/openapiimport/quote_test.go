package openapiimport

import (
	"strings"
	"testing"
)

func TestNumbersThatStandForText(t *testing.T) {
	const text = `openapi: 3.0
info: {title: "Café", version: 1.10}
servers: [{url: "http://host:{port}/v{n}", variables: {port: {default: 8080, enum: [8080, 80]}, n: {default: 2}}}]
paths:
  /a:
    post:
      summary: 2024
      tags: [2024]
      responses: {404: {description: 404}}
      requestBody: {content: {application/json: {schema: {properties: {servers: {default: 3}, zip: {enum: [01234, 1.10], default: 01234, type: string, maxLength: 5}, version: {enum: [1, {version: 2}]}}}}}}
`
	for _, saved := range []string{text, "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n")} {
		c := mustImport(t, write(t, t.TempDir(), "api.yaml", saved), Options{Tags: []string{"2024"}}).Capabilities[0]
		if c.Name != "2024" || c.Route.String() != "POST /v2/a" {
			t.Errorf("imported %q at %s", c.Name, c.Route)
		}
		for _, kept := range []string{`"default":3`, `"enum":[1,{"version":2}]`, `"default":"01234","enum":["01234","1.10"],"maxLength":5`} {
			if !strings.Contains(string(c.Input), kept) {
				t.Errorf("the input lacks %s: %s", kept, c.Input)
			}
		}
	}
}
