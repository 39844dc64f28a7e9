// Package sample makes up text that a matcher's pattern accepts.
package sample

import (
	"regexp/syntax"
	"slices"
)

// limit bounds the samples of one pattern.
const limit = 64

// Regexp returns text that a regular expression matches, for each of its
// alternatives. Where it leaves the choice of a character, the earliest of the
// preferred ones that fits is taken. An invalid expression has no samples.
func Regexp(pattern, preferred string) []string {
	re, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil
	}
	return expand(re.Simplify(), preferred)
}

func expand(re *syntax.Regexp, preferred string) []string {
	switch re.Op {
	case syntax.OpLiteral:
		return []string{string(re.Rune)}
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return []string{preferred[:1]}
	case syntax.OpCharClass:
		return pick(re.Rune, preferred)
	case syntax.OpCapture, syntax.OpPlus:
		return expand(re.Sub[0], preferred)
	case syntax.OpStar, syntax.OpQuest:
		return append(expand(re.Sub[0], preferred), "")
	case syntax.OpAlternate:
		var samples []string
		for _, alternative := range re.Sub {
			samples = append(samples, expand(alternative, preferred)...)
		}
		return samples
	case syntax.OpConcat:
		samples := []string{""}
		for _, next := range re.Sub {
			samples = join(samples, expand(next, preferred))
		}
		return samples
	default: // an anchor or the like, which takes no text
		return []string{""}
	}
}

// pick chooses a character of a class, which is given as the two ends of each range.
func pick(class []rune, preferred string) []string {
	for _, r := range preferred {
		for bounds := range slices.Chunk(class, 2) {
			if bounds[0] <= r && r <= bounds[1] {
				return []string{string(r)}
			}
		}
	}
	// The parser also makes a class of alternatives such as (x|z).
	var samples []string
	for _, r := range slices.Compact(slices.Clone(class)) {
		samples = append(samples, string(r))
	}
	return samples
}

func join(heads, tails []string) []string {
	var joined []string
	for _, head := range heads {
		for _, tail := range tails {
			joined = append(joined, head+tail)
		}
	}
	return joined[:min(len(joined), limit)]
}
