// Package a2a sells capabilities as the skills of an A2A agent, in versions 1.0 and 0.3, over
// JSON-RPC and HTTP+JSON. The SDK's transports read and write the wire; tasks are in the journal.
package a2a

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/shorthand"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

const (
	channel  = "a2a"
	cardPath = "/.well-known/agent-card.json"

	defaultMaxTasks     = 10_000
	defaultMaxTaskBytes = 64 << 20
	defaultTaskLifetime = 15 * time.Minute
)

func init() { caddy.RegisterModule(Adapter{}) }

// Adapter is the A2A channel.
type Adapter struct {
	// Path is where the agent is served. The default is /a2a.
	Path string `json:"path,omitempty"`
	// Description is the agent's, on its card.
	Description string `json:"description,omitempty"`
	// MaxTasks is how many tasks may wait for payment. The default is 10000.
	MaxTasks int `json:"max_tasks,omitempty"`
	// MaxTaskBytes is how much those tasks may store. The inputs of paid tasks may take as much again.
	// The default is 64 MiB.
	MaxTaskBytes int64 `json:"max_task_bytes,omitempty"`
	// TaskLifetime is how long a task waits for payment. The default is 15m.
	TaskLifetime caddy.Duration `json:"task_lifetime,omitempty"`

	pipeline   *pipeline.Pipeline
	card       sdk.AgentCard // all but its addresses
	cardMade   time.Time
	transports transports
	waiting    *waitingRoom
}

// CaddyModule implements caddy.Module.
func (Adapter) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.agent_commerce.adapters." + channel, New: func() caddy.Module { return new(Adapter) }}
}

// UnmarshalCaddyfile reads:
//
//	adapter a2a {
//		path           <path>
//		description    <text>
//		max_tasks      <count>
//		max_task_bytes <size>
//		task_lifetime  <duration>
//	}
func (a *Adapter) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	err := settings.Block{
		"path":           settings.Strings(&a.Path),
		"description":    settings.Strings(&a.Description),
		"max_tasks":      settings.Int(&a.MaxTasks, 1),
		"max_task_bytes": settings.Size(&a.MaxTaskBytes),
		"task_lifetime":  settings.Duration(&a.TaskLifetime),
	}.ParseModule(d)
	a.Description = shorthand.Prose(a.Description)
	return err
}

// Provision implements caddy.Provisioner.
func (a *Adapter) Provision(caddy.Context) error {
	a.Path = cmp.Or(a.Path, "/"+channel)
	a.MaxTasks = cmp.Or(a.MaxTasks, defaultMaxTasks)
	a.MaxTaskBytes = cmp.Or(a.MaxTaskBytes, defaultMaxTaskBytes)
	a.TaskLifetime = cmp.Or(a.TaskLifetime, caddy.Duration(defaultTaskLifetime))
	if a.MaxTasks < 0 || a.MaxTaskBytes < 0 || a.TaskLifetime < 0 {
		return errors.New("max_tasks, max_task_bytes and task_lifetime must be above zero")
	}
	if _, err := route.Parse(http.MethodPost, a.Path); err != nil || strings.HasSuffix(a.Path, "/") || strings.ContainsAny(a.Path, "{%") {
		return fmt.Errorf("path %s: write a plain path with no final slash, such as /a2a", a.Path)
	}
	return nil
}

// Protocol implements pipeline.Adapter.
func (a *Adapter) Protocol() pipeline.Protocol {
	return pipeline.Protocol{Name: "A2A", Versions: []string{string(sdk.Version), string(a2av0.Version)}, Path: a.Path, Limits: []string{
		"The agent card at " + cardPath + " lists the skills, transports and extensions.",
	}}
}

// Mount implements pipeline.Mounter.
func (a *Adapter) Mount(p *pipeline.Pipeline) error {
	a.pipeline, a.transports = p, newTransports(a.Path)
	a.waiting = &waitingRoom{pipeline: p, capacity: journal.GroupSize{Count: a.MaxTasks, Bytes: a.MaxTaskBytes}}
	a.card = a.newCard()
	a.cardMade = time.Now()
	return errors.Join(
		p.Handle(pipeline.Endpoint{Route: route.MustParse(http.MethodGet, cardPath), Serve: a.serveCard, Yields: true}),
		p.Handle(pipeline.Endpoint{Route: route.MustParse(route.AnyMethod, a.Path), Serve: a.serve}),
		p.Handle(pipeline.Endpoint{Route: route.MustParse(route.AnyMethod, a.Path+"/{operation...}"), Serve: a.serve}),
	)
}

// Check implements pipeline.Checker.
func (a *Adapter) Check(ctx context.Context) []pipeline.Check {
	skills := pipeline.Check{Name: "a2a skills", Result: pipeline.Pass, Detail: fmt.Sprintf("%d at %s", len(a.card.Skills), a.Path)}
	if len(a.card.Skills) == 0 {
		skills.Result, skills.Remedy = pipeline.Warn, `add "expose a2a" to a capability`
	}
	waiting, err := a.waiting.size(ctx)
	detail := fmt.Sprintf("%d of at most %d wait for payment, in %d of %d bytes",
		waiting.Count, a.MaxTasks, waiting.Bytes, a.MaxTaskBytes)
	tasks := pipeline.Checked("a2a tasks", detail, err, "mend the journal first")
	if waiting.Count > a.MaxTasks/2 || waiting.Bytes > a.MaxTaskBytes/2 {
		tasks.Result, tasks.Remedy = pipeline.Warn, "raise max_tasks or max_task_bytes, or shorten task_lifetime"
	}
	return []pipeline.Check{skills, tasks}
}

// Probe implements pipeline.Prober. It asks for a task that does not exist, and expects A2A's error for that.
func (a *Adapter) Probe() pipeline.Probe {
	return pipeline.Probe{
		Method: http.MethodPost, Path: a.Path, Header: http.Header{"Content-Type": {"application/json"}, "A2a-Version": {"1.0"}},
		Body:   `{"jsonrpc":"2.0","id":1,"method":"GetTask","params":{"id":"doctor"}}`,
		Status: http.StatusOK, Contains: "-32001",
	}
}

var (
	_ pipeline.Adapter      = (*Adapter)(nil)
	_ pipeline.Prober       = (*Adapter)(nil)
	_ pipeline.Checker      = (*Adapter)(nil)
	_ caddy.Provisioner     = (*Adapter)(nil)
	_ caddyfile.Unmarshaler = (*Adapter)(nil)
)
