package chain

import (
	"net/http"
	"time"

	"golang.org/x/time/rate"
)

// Plan is a node provider's limits, with the errors by which it enforces them.
type Plan struct {
	// logRange is the most blocks in one eth_getLogs.
	logRange uint64
	// Each request costs units, of which the plan grants so many a second and saves up to burst.
	unitsPerSecond, burst int
	// costs is by method. Any other costs otherCost.
	costs     map[string]int
	otherCost int

	tooWideStatus int
	tooWide       rpcError
	// tooFast comes with the status 429.
	tooFast rpcError
}

// QuickNodeFree has the limits that QuickNode's own error messages state.
var QuickNodeFree = Plan{
	logRange: 5, unitsPerSecond: 15, burst: 15, otherCost: 1,
	tooWideStatus: http.StatusRequestEntityTooLarge,
	tooWide:       rpcError{Code: -32615, Message: "eth_getLogs is limited to a 5 range, upgrade from discover plan"},
	tooFast:       rpcError{Code: -32007, Message: "15/second request limit reached - reduce calls per second or upgrade your account"},
}

// AlchemyFree has the range that Alchemy's error message states, and the rate and costs of
// https://www.alchemy.com/docs/reference/throughput and https://www.alchemy.com/docs/reference/compute-units.
var AlchemyFree = Plan{
	logRange: 10, unitsPerSecond: 500, burst: 5000, costs: map[string]int{"eth_getLogs": 75, "eth_call": 26}, otherCost: 10,
	tooWideStatus: http.StatusBadRequest,
	tooWide: rpcError{
		Code: -32600, Message: "Under the Free tier plan, you can make eth_getLogs requests with up to a 10 block range.",
	},
	tooFast: rpcError{Code: http.StatusTooManyRequests, Message: "Your app has exceeded its compute units per second capacity."},
}

// subscription is a plan in use.
type subscription struct {
	Plan
	units *rate.Limiter
}

// PoseAs gives the endpoint a plan's limits.
func (e *RPC) PoseAs(plan Plan) {
	e.plan.Store(&subscription{Plan: plan, units: rate.NewLimiter(rate.Limit(plan.unitsPerSecond), plan.burst)})
}

// refuse returns the plan's refusal of a call and its HTTP status, or nil.
func (s *subscription) refuse(call rpcCall, head uint64) (*rpcError, int) {
	cost, listed := s.costs[call.Method]
	if !listed {
		cost = s.otherCost
	}
	if !s.units.AllowN(time.Now(), cost) {
		return &s.tooFast, http.StatusTooManyRequests
	}
	if call.Method == "eth_getLogs" && isTooWide(call, head, s.logRange) {
		return &s.tooWide, s.tooWideStatus
	}
	return nil, 0
}
