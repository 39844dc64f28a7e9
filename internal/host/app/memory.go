package app

import (
	"cmp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/memory"
)

// Memory is the process's one budget. It outlives reloads, as the calls that hold room in it do.
var Memory = memory.NewBudget(memory.DefaultLimit)

// limitMemory gives the budget the largest limit that any of the sites asks for.
func limitMemory(sites []*Site) {
	var limit int64
	for _, site := range sites {
		limit = max(limit, site.MaxMemory)
	}
	Memory.SetLimit(cmp.Or(limit, memory.DefaultLimit))
}
