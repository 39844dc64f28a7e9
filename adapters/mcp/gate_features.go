package mcp

import (
	"fmt"
	"slices"
	"strings"
)

// features are the parts of MCP, beside tools, through which a server gives out data. Each is
// named by the first word of its methods, and maps to its key in the server's capabilities.
var features = map[string]string{"resources": "resources", "prompts": "prompts", "completion": "completions"}

func (g *Gate) checkOpen() error {
	for _, name := range g.Open {
		if features[name] == "" {
			return fmt.Errorf("open %s: write resources, prompts or completion", name)
		}
	}
	return nil
}

// featureOf returns the feature that a method or a notification belongs to, or "".
func featureOf(method string) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(method, "notifications/"), "/")
	if features[name] == "" {
		return ""
	}
	return name
}

// closes reports whether a feature is withheld. The server would answer it for free and with
// the site's backend_header, and may give out there what a priced tool sells.
func (g *Gate) closes(feature string) bool {
	return feature != "" && g.sells && !slices.Contains(g.Open, feature)
}

// hideClosed takes what the gate refuses out of the result of a handshake.
func (g *Gate) hideClosed(result object) {
	capabilities, err := result.child("capabilities")
	if err != nil {
		return
	}
	delete(capabilities, "tasks")
	for feature, key := range features {
		if g.closes(feature) {
			delete(capabilities, key)
		}
	}
	result["capabilities"] = encode(capabilities)
}
