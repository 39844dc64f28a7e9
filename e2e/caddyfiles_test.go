package e2e

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

var (
	caddyfileName     = regexp.MustCompile(`^Caddyfile|\.caddyfile$`)
	caddyfileFence    = regexp.MustCompile("(?ms)^ *```caddyfile\n(.*?)^ *```$")
	caddyfileDefault  = regexp.MustCompile(`\{\$\w+:([^}]*)\}`)
	caddyfileVariable = regexp.MustCompile(`\{(?:\$|env\.)(\w+)\}`)
)

// Every Caddyfile in the repository, and every one in the documents, must pass as a reader would run it.
func TestCaddyfilesValidate(t *testing.T) {
	t.Parallel()
	found := publishedCaddyfiles(t)
	if found["Caddyfile.example"] == "" {
		t.Fatal("the search missed Caddyfile.example")
	}
	for place, text := range found {
		t.Run(place, func(t *testing.T) {
			t.Parallel()
			bed := testbed.New(t)
			bed.CopyExamples()
			text = caddyfileDefault.ReplaceAllString(text, "$1")
			text = strings.ReplaceAll(text, "output file /", "output file ./") // validation creates log files
			for _, match := range caddyfileVariable.FindAllStringSubmatch(text, -1) {
				if _, set := bed.Env()[match[1]]; !set {
					bed.Setenv(match[1], plausibleValue(bed, match[1]))
				}
			}
			if out := bed.Run("validate", "--config", bed.WriteFile("Caddyfile", text)); out.Exit != 0 {
				t.Error(out)
			}
		})
	}
}

// plausibleValue stands in for what a reader would put in an environment variable.
func plausibleValue(bed *testbed.Bed, name string) string {
	switch {
	case strings.Contains(name, "DATABASE"), strings.Contains(name, "POSTGRES"):
		return "postgres://commerce@" + bed.FreeAddr() + "/commerce"
	case strings.HasSuffix(name, "URL"), strings.Contains(name, "RPC"):
		return "https://" + bed.FreeAddr()
	case name == "MERCHANT", strings.Contains(name, "PAY_TO"), strings.Contains(name, "ADDRESS"):
		return bed.Merchant.Address.Hex()
	case strings.Contains(name, "WEBHOOK_SECRET"):
		return webhookSecret("a")
	default: // long enough for any secret, and of the form of a Coinbase key
		return base64.StdEncoding.EncodeToString([]byte(strings.Repeat("sandbox!", 8)))
	}
}

// publishedCaddyfiles returns each Caddyfile's text by its place.
func publishedCaddyfiles(t *testing.T) map[string]string {
	t.Helper()
	found := map[string]string{}
	err := fs.WalkDir(os.DirFS(".."), ".", func(file string, entry fs.DirEntry, err error) error {
		switch name := path.Base(file); {
		case err != nil:
			return err
		case entry.IsDir():
			if name == "node_modules" || name == "testdata" || name != "." && name[0] == '.' {
				return fs.SkipDir
			}
		case caddyfileName.MatchString(name):
			found[file] = exampleText(t, file)
		case path.Ext(name) == ".md":
			text := exampleText(t, file)
			for _, at := range caddyfileFence.FindAllStringSubmatchIndex(text, -1) {
				found[fmt.Sprintf("%s:%d", file, strings.Count(text[:at[2]], "\n"))] = text[at[2]:at[3]]
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}
