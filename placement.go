package agentcommerce

import (
	"encoding/json"
	"fmt"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// placed is as much of a handler's JSON as shows the order in which requests meet handlers.
type placed struct {
	Handler string `json:"handler"`
	Routes  []struct {
		Group  string            `json:"group"`
		Match  []json.RawMessage `json:"match"`
		Handle []placed          `json:"handle"`
	} `json:"routes"`
	// With either of these, the handler may leave a request to the next one.
	HandleResponse []json.RawMessage `json:"handle_response"`
	PassThru       bool              `json:"pass_thru"`
}

// checkPlacement refuses a gateway that no request would reach, as in a route
// block that names the backend first. It reads the route that Caddy is
// provisioning, which is the first to still have its JSON.
func checkPlacement(server *caddyhttp.Server) error {
	for _, route := range server.Routes {
		if route.HandlersRaw == nil {
			continue
		}
		handlers := make([]placed, len(route.HandlersRaw))
		for i, raw := range route.HandlersRaw {
			_ = json.Unmarshal(raw, &handlers[i]) // other modules may give these keys other types
		}
		_, err := answerer(handlers, "")
		return err
	}
	return nil
}

// answerer returns the handler that has answered every request by the end of
// the list, if any. earlier is the one that had by its start.
func answerer(handlers []placed, earlier string) (string, error) {
	for _, h := range handlers {
		switch {
		case h.Handler == directive && earlier != "":
			return "", fmt.Errorf("%s comes first and answers every request, unpaid: put %s before it, or at the top level of the site block", earlier, directive)
		case h.Handler == "reverse_proxy" && h.HandleResponse == nil, h.Handler == "file_server" && !h.PassThru:
			earlier = h.Handler
		}
		for _, route := range h.Routes {
			within, err := answerer(route.Handle, earlier)
			if err != nil {
				return "", err
			}
			if route.Match == nil && route.Group == "" {
				earlier = within
			}
		}
	}
	return earlier, nil
}
