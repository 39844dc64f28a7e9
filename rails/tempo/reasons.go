package tempo

import (
	"errors"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/noderpc"
)

// JSON-RPC's error codes.
const (
	codeReverted      = 3
	codeUnknownMethod = -32601
)

const (
	reasonLowFee = "the transaction's maxFeePerGas is under the base fee"
	reasonGas    = "the transaction's gas limit is too low or too high"
)

// rejections are a node's verdicts that a transaction is not valid at the moment. None shows that it has not
// paid, or never will: a provider may have given it to another node first, and it may itself have spent the funds.
// Nodes have no codes for them, so each has phrases of Tempo's node and of Anvil, in lower case. A used
// nonce and a known transaction are left out, since they are no fault of the buyer's.
var rejections = []struct {
	reason  string
	phrases []string
}{
	{"the account has insufficient funds for the fee", []string{"insufficient fee token balance", "insufficient funds"}},
	{"the fee cannot be paid in that token", []string{"fee token"}},
	{reasonLowFee, []string{"base fee"}},
	{reasonGas, []string{"out of gas", "gas limit"}},
	{"the access key may not make this payment", []string{"keychain", "access key", "keyauthorization", "spending limit"}},
	{"the transaction expires too soon or too late", []string{"valid_before"}},
}

// rejection returns our own words for such a verdict, or "" for any other error. The node's message
// is never passed on, since providers quote the API key there.
func rejection(err error) string {
	message := strings.ToLower(answerIn(err).Message)
	for _, known := range rejections {
		for _, phrase := range known.phrases {
			if strings.Contains(message, phrase) {
				return known.reason
			}
		}
	}
	return ""
}

// isNeverValid reports whether a node's objection is to the transaction's own bytes, so that no node can take it.
func isNeverValid(err error) bool {
	return strings.Contains(strings.ToLower(answerIn(err).Message), "intrinsic gas")
}

// isRevert reports whether a simulated call ran, and failed.
func isRevert(err error) bool {
	answer := answerIn(err)
	return answer.Code == codeReverted || strings.Contains(answer.Message, "execution reverted")
}

// lacksMethod reports whether the node does not offer what it was asked.
func lacksMethod(err error) bool {
	return answerIn(err).Code == codeUnknownMethod
}

// isAnswer reports whether an error is the node's own answer, and not a failure to get one.
func isAnswer(err error) bool { return answerIn(err) != noderpc.Error{} }

// answerIn returns the zero value for an error that is not the node's own.
func answerIn(err error) noderpc.Error {
	if answer, ok := errors.AsType[*noderpc.Error](err); ok {
		return *answer
	}
	return noderpc.Error{}
}
