package ap2

import "fmt"

// refusal is why a mandate is not accepted, under one of AP2's error codes. It quotes no token.
type refusal struct{ code, reason string }

func (r *refusal) Error() string { return r.code + ": " + r.reason }

// badCredential is for a token that is malformed, forged or out of date.
func badCredential(format string, args ...any) error {
	return &refusal{"invalid_credential", fmt.Sprintf(format, args...)}
}

// badMandate is for a sound token that does not approve this purchase.
func badMandate(format string, args ...any) error {
	return &refusal{"invalid_mandate", fmt.Sprintf(format, args...)}
}

// unresolved is for a constraint that cannot be evaluated here.
func unresolved(format string, args ...any) error {
	return &refusal{"unresolved_constraint", fmt.Sprintf(format, args...)}
}

var errNotAutonomous = &refusal{"mandates_not_supported", "this site takes only mandates that the person approved directly"}
