package paymentauth

import (
	"slices"
	"testing"
)

// offered adds two evm challenges and then a stripe one, as two rails would, and returns the ids that are left.
func offered(accept ...string) (ids string) {
	var lines []string
	for _, rail := range [][]Challenge{{{ID: "a", Method: "evm"}, {ID: "b", Method: "evm"}}, {{ID: "s", Method: "stripe"}}} {
		for _, c := range rail {
			c.Realm = `a", method="stripe`
			lines = append(lines, c.String())
		}
		lines = prefer(lines, accept)
	}
	for _, line := range lines {
		ids += line[len(`Payment id="`):][:1]
	}
	return ids
}

func TestAcceptPayment(t *testing.T) {
	for accept, want := range map[string]string{
		"":                                     "abs",
		"*/*":                                  "abs",
		"stripe/charge":                        "s",
		"evm/*":                                "ab",
		"stripe/charge, evm/charge":            "abs",
		"evm/charge;q=0.5 ,stripe/* ; Q=0.6":   "sab",
		"*/charge, evm/charge;q=0":             "s",
		"evm/*;q=0, evm/charge;q=0.1, */*;q=0": "ab",
		"tempo/charge, evm/session":            "abs",
		"*/*;q=0":                              "abs",
		"evm/charge;q=2, stripe/charge;q=NaN":  "abs",
		"evm, stripe/charge;1":                 "abs",
	} {
		if got := offered(accept); got != want {
			t.Errorf("%q leaves %s, want %s", accept, got, want)
		}
	}
	if got := offered("evm/charge;q=0.2", "stripe/charge"); got != "sab" {
		t.Errorf("two header lines leave %s", got)
	}
}

func FuzzAcceptPayment(f *testing.F) {
	f.Add("evm/charge;q=0.5, */*;q=0")
	f.Fuzz(func(t *testing.T, accept string) {
		if got := offered(accept); !slices.Contains([]string{"abs", "sab", "ab", "s"}, got) {
			t.Errorf("%q leaves %q", accept, got)
		}
	})
}
