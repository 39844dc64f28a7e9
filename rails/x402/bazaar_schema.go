package x402

import (
	"maps"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

type members = map[string]jsontext.Value

// schema is the part of JSON Schema that a listing rearranges. Other keywords pass through.
type schema struct {
	Properties members  `json:"properties,omitempty"`
	Required   []string `json:"required,omitempty"`
	Defs       members  `json:"$defs,omitempty"`
	OlderDefs  members  `json:"definitions,omitempty"`
	Keywords   members  `json:",embed"`
}

func parseSchema(raw jsontext.Value) (s schema) {
	if err := json.Unmarshal(raw, &s); err != nil {
		return schema{} // absent, or the schema "true"
	}
	delete(s.Keywords, "$id")
	delete(s.Keywords, "$schema")
	return s
}

func object(properties members, required ...string) schema {
	return schema{Properties: properties, Required: required, Keywords: members{"type": encode("object")}}
}

func merged(a, b members) members {
	all := members{}
	maps.Copy(all, a)
	maps.Copy(all, b)
	return all
}

// take moves the named properties into a schema of their own.
func (s *schema) take(names []string) schema {
	taken := object(members{})
	s.Properties = maps.Clone(s.Properties)
	s.Required = slices.Clone(s.Required)
	for _, name := range names {
		if property, ok := s.Properties[name]; ok {
			taken.Properties[name] = property
			delete(s.Properties, name)
		}
		if i := slices.Index(s.Required, name); i >= 0 {
			taken.Required = append(taken.Required, name)
			s.Required = slices.Delete(s.Required, i, i+1)
		}
	}
	return taken
}

// outline keeps only the names and types of the top-level properties.
func (s schema) outline() schema {
	outline := schema{Properties: members{}, Required: s.Required, Keywords: s.typeOnly()}
	for name, property := range s.Properties {
		outline.Properties[name] = encode(parseSchema(property).typeOnly())
	}
	return outline
}

func (s schema) typeOnly() members {
	if s.Keywords["type"] == nil {
		return members{}
	}
	return members{"type": s.Keywords["type"]}
}

// requiredOnly leaves out the optional properties.
func (s schema) requiredOnly() schema { return s.take(s.Required) }
