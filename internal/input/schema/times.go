package schema

import (
	"regexp"
	"strings"
	"time"
)

// JSON Schema's times are RFC 3339's, but backends take more of ISO 8601, and clients send it. A time
// stays the text that was sent, so the gateway never guesses a zone that the backend would not.

// timeFormats replace the validator's own.
var timeFormats = map[string]func(any) bool{
	"date-time": forText(isDateTime),
	"time":      forText(clock.MatchString),
}

// clock matches a time of day, whose seconds and zone may be missing.
var clock = regexp.MustCompile(
	`^([01]\d|2[0-3]):[0-5]\d(:([0-5]\d|60)(\.\d+)?)?([Zz]|[+-]([01]\d|2[0-3])(:?[0-5]\d)?)?$`)

// isDateTime accepts a date, alone or with a time of day.
func isDateTime(text string) bool {
	date := text
	if separator := strings.IndexAny(text, "Tt "); separator >= 0 {
		date = text[:separator]
		if !clock.MatchString(text[separator+1:]) {
			return false
		}
	}
	_, err := time.Parse(time.DateOnly, date)
	return err == nil
}

// forText makes a format's test, which other values than strings always pass.
func forText(valid func(string) bool) func(any) bool {
	return func(value any) bool {
		text, isText := value.(string)
		return !isText || valid(text)
	}
}
