package llm

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// maxAnswers is the most that "n" can be, as at OpenAI.
const maxAnswers = 128

// order is a request whose work is known to be within the capability's price.
type order struct {
	model  *model
	prompt prompt
	// limit is the most tokens in each of its answers.
	limit, answers int64
}

var errUnlistedModel = errors.New("the model is not sold here")

func invalid(field, format string, args ...any) *pipeline.Problem {
	return pipeline.InvalidInput(pipeline.FieldError{Field: fmt.Sprintf("%.200s", field), Message: fmt.Sprintf(format, args...)})
}

func (m *Meter) readOrder(req *pipeline.Request) (*order, *pipeline.Problem) {
	fields, problem := m.bodyFields(req)
	if problem != nil {
		return nil, problem
	}
	o := new(order)
	if o.model, problem = m.findModel(req.Input.Fields["model"]); problem != nil {
		return nil, problem
	}
	o.prompt = prompt{api: m.api, allowed: m.config.Allow, imageTokens: o.model.imageTokens}
	if problem := o.prompt.read(fields); problem != nil {
		return nil, problem
	}
	if stream := fields["stream"]; stream != nil && stream != true && stream != false {
		return nil, invalid("stream", "must be true or false")
	}
	if o.answers, problem = wholeNumber(fields, "n", maxAnswers); problem != nil {
		return nil, problem
	}
	o.answers = max(o.answers, 1)
	if problem := m.setLimit(o, fields); problem != nil {
		return nil, problem
	}
	return o, nil
}

// bodyFields returns the fields that the backend gets in its body. It refuses a request that has any
// other but those of the merchant's own path and query, since a backend might not look there.
func (m *Meter) bodyFields(req *pipeline.Request) (map[string]any, *pipeline.Problem) {
	c := m.capability
	fields := maps.Clone(req.Input.Fields)
	elsewhere := slices.Concat(c.Backend.Parameters(), c.Query)
	if sent := req.Input.Verbatim; sent != nil {
		header := req.Caller.HTTP.Header
		if !pipeline.IsJSON(pipeline.MediaType(header.Get("Content-Type"))) || header["Content-Encoding"] != nil {
			return nil, invalid("", "send JSON with Content-Type: application/json, uncompressed")
		}
		if m.api == messages {
			elsewhere = append(elsewhere, "beta") // Anthropic's clients add it, and without a header it turns nothing on
		}
		query, _ := pipeline.ParseForm(sent.Query) // the adapter has read it
		for name := range query {
			if !slices.Contains(elsewhere, name) {
				return nil, invalid(name, "is not taken in the query")
			}
		}
	}
	for _, name := range slices.Concat(elsewhere, c.Route.Parameters()) {
		if !m.api.knows(name) {
			delete(fields, name)
		}
	}
	return fields, nil
}

func (m *Meter) findModel(field any) (*model, *pipeline.Problem) {
	name, isText := field.(string)
	if listed := m.model(name); listed != nil {
		return listed, nil
	}
	var names []string
	for _, listed := range m.models {
		names = append(names, listed.name)
	}
	sold := strings.Join(names, ", ")
	if !isText {
		return nil, invalid("model", "must name one of %.1000s", sold)
	}
	problem := pipeline.NewProblem(pipeline.NotFound, "The model %.100q is not sold here. Use one of %.1000s.", name, sold)
	problem.Fields = []pipeline.FieldError{{Field: "model", Message: "is not sold here"}}
	problem.Cause = errUnlistedModel
	return nil, problem
}

// wholeNumber reads a field that is from 1 to most. It returns zero if there is none.
func wholeNumber(fields map[string]any, name string, most int64) (int64, *pipeline.Problem) {
	if fields[name] == nil {
		return 0, nil
	}
	text, _ := fields[name].(json.Number)
	number, err := text.Int64()
	if err != nil || number < 1 || number > most {
		return 0, invalid(name, "must be a whole number from 1 to %d", most)
	}
	return number, nil
}

// setLimit limits the order's answers as its request asks or else by default, within what every price covers.
func (m *Meter) setLimit(o *order, fields map[string]any) *pipeline.Problem {
	input := o.prompt.mostTokens()
	covered := int64(maxTokens)
	for _, price := range m.capability.Prices {
		rates, _ := o.model.ratesIn(price.Currency) // New has checked that it has them
		output := rates.outputWithin(price.Amount, input)
		if output < 0 || m.api.generates() && output < o.answers {
			return invalid(m.api.conversation[0],
				"is too long: the request may count up to %d tokens, and a call costs at most %s", input, price)
		}
		covered = min(covered, output/o.answers)
	}

	for _, name := range m.api.limits {
		asked, problem := wholeNumber(fields, name, maxTokens)
		switch {
		case problem != nil:
			return problem
		case asked > covered:
			return invalid(name, "must be at most %d, or this request could cost more than a call may", covered)
		case asked > 0 && (o.limit == 0 || asked < o.limit):
			o.limit = asked
		}
	}
	if o.limit == 0 && m.api.generates() {
		o.limit = min(m.config.DefaultOutput, covered)
	}
	return nil
}
