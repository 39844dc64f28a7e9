package paymentauth

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// acceptHeader lists the methods that a client can pay by, as in "evm/charge, stripe/*;q=0.5".
const acceptHeader = "Accept-Payment"

// prefer keeps the challenges that the client accepts, its favourites first and ties in our order.
// If it accepts none, all stay. So each rail can apply it in turn, to the list so far.
func prefer(challenges, accept []string) []string {
	weight := func(challenge string) float64 {
		_, rest, _ := strings.Cut(challenge, `", method="`)
		method, _, _ := strings.Cut(rest, `"`)
		return weightOf(method, accept)
	}
	slices.SortStableFunc(challenges, func(a, b string) int { return cmp.Compare(weight(b), weight(a)) })
	if unwanted := slices.IndexFunc(challenges, func(c string) bool { return weight(c) == 0 }); unwanted > 0 {
		return challenges[:unwanted]
	}
	return challenges
}

// weightOf is the q of the most specific range that matches a method's charge, or else zero.
// A malformed range matches nothing.
func weightOf(method string, accept []string) (weight float64) {
	bySpecificity := []string{"*/*", "*/" + intent, method + "/*", method + "/" + intent}
	best := -1
	for _, line := range accept {
		for member := range strings.SplitSeq(line, ",") {
			name, parameter, weighted := strings.Cut(member, ";")
			specificity := slices.Index(bySpecificity, strings.TrimSpace(name))
			if specificity <= best {
				continue
			}
			q, named := "1", true
			if weighted {
				q, named = strings.CutPrefix(strings.ToLower(strings.TrimSpace(parameter)), "q=")
			}
			if value, err := strconv.ParseFloat(q, 64); named && err == nil && value >= 0 && value <= 1 {
				best, weight = specificity, value
			}
		}
	}
	return weight
}
