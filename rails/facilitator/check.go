package facilitator

import (
	"context"
	"errors"
	"fmt"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Check runs the doctor's checks of a facilitator that is to settle a scheme on a CAIP-2 network.
func (c *Client) Check(ctx context.Context, scheme, network string) []pipeline.Check {
	const credentialsRemedy = "check the bearer, cdp or payai setting in the facilitator's block, and the account behind it"
	support, err := c.Supported(ctx)
	if errors.Is(err, ErrCredentials) {
		return []pipeline.Check{pipeline.Checked("facilitator credentials", "", err, credentialsRemedy)}
	}
	if err != nil {
		return []pipeline.Check{pipeline.Checked("facilitator", "", err,
			"check the facilitator's URL, under which /supported must answer")}
	}
	if _, ok := support.Kind(scheme, network); !ok {
		err = fmt.Errorf("%s does not support the x402 version 2 %s scheme on %s", c.Host(), scheme, network)
	}
	return []pipeline.Check{
		pipeline.Checked("facilitator", c.Host()+" supports "+network, err,
			"use a facilitator that does, or remove the network"),
		pipeline.Checked("facilitator credentials", c.Host()+" accepts our requests",
			c.CheckCredentials(ctx), credentialsRemedy),
	}
}
