package a2a

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const usage = `Choose a skill with one data part, or a text that holds its JSON: {"resource": SKILL_ID, "input": {…}}.`

func (a *Adapter) newCard() sdk.AgentCard {
	merchant := a.pipeline.Config().Merchant
	card := sdk.AgentCard{
		Name: merchant, Description: cmp.Or(a.Description, "The API of "+merchant+".") + " " + usage, Version: "1.0.0",
		DefaultInputModes: []string{"application/json"}, DefaultOutputModes: []string{"application/json", "text/plain"},
		Skills: []sdk.AgentSkill{},
	}
	for _, c := range a.pipeline.Capabilities() {
		if c.Exposed(channel) {
			card.Skills = append(card.Skills, a.skill(c))
		}
	}
	for _, uri := range x402Extensions { // optional, so that free skills and other rails stay within reach
		card.Capabilities.Extensions = append(card.Capabilities.Extensions, sdk.AgentExtension{URI: uri, Description: "Payment by x402."})
	}
	return card
}

// skill puts the price and the input's schema in the description, since a skill has no place for them.
func (a *Adapter) skill(c *pipeline.Capability) sdk.AgentSkill {
	skill := sdk.AgentSkill{ID: c.ID, Name: c.Name, Tags: []string{"free"}, Examples: []string{example(c)}}
	if !c.Free() {
		skill.Tags = append([]string{"paid"}, c.Rails()...)
	}
	about := []string{cmp.Or(c.Description, c.Name), "Price: " + a.pipeline.Cost(c) + "."}
	if schema := jsontext.Value(slices.Clone(c.Input)); schema != nil && schema.Compact() == nil {
		about = append(about, "Input schema: "+string(schema))
	}
	skill.Description = strings.Join(about, "\n")
	return skill
}

// example is the data part that selects a skill, with a blank for each required field.
func example(c *pipeline.Capability) string {
	var schema struct {
		Required []string `json:"required"`
	}
	_ = json.Unmarshal(c.Input, &schema) // without a schema, nothing is required
	input := map[string]string{}
	for _, name := range append(schema.Required, c.Route.Parameters()...) {
		input[name] = "<" + name + ">"
	}
	return fmt.Sprintf(`{"resource":%q,"input":%s}`, c.ID, encode(input))
}

// serveCard answers with one card that clients of both versions can read.
func (a *Adapter) serveCard(w http.ResponseWriter, caller *pipeline.Caller) {
	card := a.card
	for _, version := range []sdk.ProtocolVersion{sdk.Version, a2av0.Version} {
		for _, binding := range []sdk.TransportProtocol{sdk.TransportProtocolJSONRPC, sdk.TransportProtocolHTTPJSON} {
			card.SupportedInterfaces = append(card.SupportedInterfaces,
				&sdk.AgentInterface{URL: caller.BaseURL + a.Path, ProtocolBinding: binding, ProtocolVersion: version})
		}
	}
	written := &heldAnswer{header: w.Header(), status: http.StatusOK}
	a2asrv.NewAgentCardHandler(a2av0.NewStaticAgentCardProducer(&card)).ServeHTTP(written, caller.HTTP)
	if written.status != http.StatusOK {
		w.WriteHeader(written.status)
		return
	}
	// A reload can change the prices, and the addresses follow the request, so no shared cache may keep it.
	w.Header().Set("Cache-Control", "private, max-age=60")
	w.Header().Set("Etag", fmt.Sprintf(`W/"%.12x"`, sha256.Sum256(written.Bytes())))
	http.ServeContent(w, caller.HTTP, "", a.cardMade, bytes.NewReader(written.Bytes()))
}
