package private

import (
	"strings"
	"testing"

	"go.uber.org/zap"
)

// That this version of Caddy passes is shown by every test that starts it.
func TestAChangedFieldIsNotRead(t *testing.T) {
	logger := zap.NewNop()
	server := struct {
		accessLogger *zap.Logger
		errorLogger  string
	}{logger, "of another type"}
	if got, ok := field[*zap.Logger](&server, "accessLogger"); !ok || got != logger {
		t.Errorf("an unchanged field gave %v, %t", got, ok)
	}
	for _, name := range []string{"errorLogger", "renamed"} {
		if _, ok := field[*zap.Logger](&server, name); ok {
			t.Errorf("%s was read", name)
		}
	}
}

func TestMissingRouteGroupsAreAnError(t *testing.T) {
	err := checkRouteGroups(t.Context())
	if err == nil || !strings.Contains(err.Error(), "this version of Caddy") {
		t.Errorf("got %v", err)
	}
}
