package e2e

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"database/sql"
	"encoding/pem"
	"errors"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const doctorGoods = `
	{$RAIL_X402}
	rail mpp
	{$RAIL_STRIPE}
	capability work {
		route POST /v1/work
		input {
			name string required
		}
		price 0.08 USDC
		price 0.50 USD
		expose http mcp a2a
	}
	capability remove {
		route DELETE /v1/items/{id}/{rest...}
		price 0.01 USDC
	}`

// doctorExpect checks which lines do not pass, each written as "fail name" or "warn name", and returns the report.
func doctorExpect(t *testing.T, node *testbed.Caddy, args []string, want ...string) []pipeline.Check {
	t.Helper()
	out := node.Command(append([]string{"doctor", "--json"}, args...)...)
	checks := operatorJSON[[]pipeline.Check](t, out)
	var got []string
	exit := 0
	for _, check := range checks {
		if check.Result == pipeline.Fail {
			exit = 1
		}
		if check.Result != pipeline.Pass {
			got = append(got, string(check.Result)+" "+check.Name)
		}
		if (check.Result == pipeline.Pass) != (check.Remedy == "") {
			t.Errorf("a remedy belongs with every problem and nothing else: %+v", check)
		}
	}
	if !slices.Equal(got, want) || out.Exit != exit {
		t.Errorf("want %q, got %q in %s", want, got, out)
	}
	return checks
}

func TestDoctorPassesAWorkingSiteAndTouchesNothing(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(doctorGoods))
	checks := doctorExpect(t, bed.Caddy, nil)
	for _, name := range []string{
		"gateway", "channel a2a", "channel mcp", "priced routes", "backend " + bed.Backend.Addr, "x402 base-sepolia facilitator", "x402 base-sepolia token decimals",
		"stripe mode", "journal writable", "journal sound", "unresolved", "owed",
	} {
		if !slices.ContainsFunc(checks, func(c pipeline.Check) bool { return c.Name == name }) && (name != "journal sound" || bed.Database == "") {
			t.Errorf("no check named %q in %v", name, checks)
		}
	}
	operatorExpect(t, bed.Command("doctor", "--url", bed.URL+"/"), 0, "127.0.0.1 (test money)", "pass  gateway")
	bed.ExpectTotals(0, 0)
	if ids := operatorList(t, bed.Caddy); ids != nil || strings.Contains(string(bed.Facilitator.Settle.Last().Body), "paymentPayload") {
		t.Errorf("it began transactions: %q", ids)
	}
}

func TestDoctorFindsAServerThatDiffersFromItsFile(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	file := testbed.Shop(doctorGoods)
	bed.Start(file)
	const work, remove = "fail route POST /v1/work", "fail route DELETE /v1/items/{id}/{rest...}"
	for _, served := range []struct {
		from, to string
		want     []string
	}{
		{"0.08 USDC", "0.07 USDC", []string{work}},
		{"0.50 USD", "0.60 USD", []string{work}},
		{"rail mpp", "", []string{work, remove}},
		{"rail mpp", "rail mpp {\npay_to " + bed.Wallet.Address.Hex() + "\n}", []string{work, remove}},
		{"price 0.01 USDC", "price free", []string{remove}},
		{"DELETE /v1/items/{id}/{rest...}\n\t\tprice 0.01 USDC\n\t}", "GET /other\nprice free\n}\npass *", []string{remove}},
		{"rail mpp", "rail mpp\nexempt *", []string{work, remove}},
		{"POST /v1/work", "POST /v2/work", []string{work}},
		{"expose http mcp a2a", "", []string{"fail channel a2a", "fail channel mcp"}},
		{file, "{$SITE} {\nrespond 404\n}", []string{"fail gateway"}},
	} {
		bed.Reload(strings.Replace(file, served.from, served.to, 1))
		bed.Configure(file)
		doctorExpect(t, bed.Caddy, nil, served.want...)
	}
	bed.ExpectTotals(0, 0)
	bed.Stop()
	doctorExpect(t, bed.Caddy, nil, "fail gateway")
}

func TestDoctorGoesThroughAuthenticationAndTLS(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	site := strings.NewReplacer(
		"{$SITE} {", "https://shop.localhost:"+bed.URL[strings.LastIndex(bed.URL, ":")+1:]+" {\ntls "+doctorCertificate(t, bed),
		"agent_commerce {", "@stranger not header X-Key secret\nroute {\nrespond @stranger 401\nagent_commerce {",
		"reverse_proxy {$BACKEND}", "reverse_proxy {$BACKEND}\n}")
	bed.Start(site.Replace(testbed.Shop(doctorGoods)))
	doctorExpect(t, bed.Caddy, nil, "fail gateway")
	doctorExpect(t, bed.Caddy, []string{"--header", "X-Key: secret"})
}

// doctorCertificate writes a certificate that nobody trusts, and returns its two paths.
func doctorCertificate(t *testing.T, bed *testbed.Bed) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{SerialNumber: big.NewInt(1), DNSNames: []string{"shop.localhost"}, NotAfter: time.Now().Add(time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err != nil || keyErr != nil {
		t.Fatal(err, keyErr)
	}
	write := func(name, kind string, der []byte) string {
		return bed.WriteFile(name, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	return write("cert.pem", "CERTIFICATE", certificate) + " " + write("key.pem", "PRIVATE KEY", private)
}

func TestDoctorFindsBrokenBackendsAndProviders(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	file := testbed.Shop(operatorShop)
	bed.Start(file)
	down := bed.FreeAddr()
	for next, want := range map[string]string{
		"handle /v1/* {\nreverse_proxy {$BACKEND} " + down + "\n}": "fail backend " + down,
		"reverse_proxy {vars.upstream}":                            "warn backend {http.vars.upstream}",
		"":                                                         "fail backend",
	} {
		bed.Configure(strings.Replace(file, "reverse_proxy {$BACKEND}", next, 1))
		doctorExpect(t, bed.Caddy, nil, want)
	}

	bed.Configure(file)
	bed.Facilitator.RequireBearer("another")
	bed.RPC.Set(fault.Drop)
	bed.Setenv("STRIPE_SECRET_KEY", "sk_test_revoked")
	doctorExpect(t, bed.Caddy, nil, "fail x402 base-sepolia facilitator credentials", "fail x402 base-sepolia rpc chain id", "fail stripe key")
}

func TestDoctorFindsWhatIsUnfinished(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	owed := func(tx *journal.Transaction) { tx.Delivery.Status = journal.Undelivered }
	bed.Start(testbed.Shop(operatorShop) + strings.Replace(testbed.Shop("site neighbour\n"+operatorShop), "{$SITE}", "{$SITE2}", 1))
	own := []string{"--site", "127.0.0.1"}
	operatorSeed(t, bed, func(tx *journal.Transaction) { owed(tx); tx.Site = "neighbour" })
	doctorExpect(t, bed.Caddy, own)
	doctorExpect(t, bed.Caddy, nil, "fail owed")

	operatorSeed(t, bed,
		func(tx *journal.Transaction) { owed(tx); tx.Site = "renamed" },
		func(tx *journal.Transaction) { owed(tx); tx.Mode = journal.Live },
		func(tx *journal.Transaction) {
			owed(tx)
			tx.Payment.Rail, tx.Payment.Status = "removed", journal.Unknown
		})
	report := doctorExpect(t, bed.Caddy, own, "fail unresolved", "warn stranded", "warn stranded", "warn stranded")
	for _, lacking := range []string{"that site", "live money", "that rail"} {
		if !slices.ContainsFunc(report, func(c pipeline.Check) bool { return strings.HasSuffix(c.Detail, lacking) }) {
			t.Errorf("no warning of %s in %v", lacking, report)
		}
	}

	bed.Kill()
	operatorSeed(t, bed, func(tx *journal.Transaction) { tx.Delivery.Status, tx.Owner = journal.Pending, "a dead node" })
	doctorExpect(t, bed.Caddy, own, "fail gateway", "fail unresolved", "fail owed", "warn stranded", "warn stranded", "warn stranded")
}

func TestDoctorFindsABrokenJournal(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.NeedSQLite()
	bed.Configure(testbed.Shop(doctorGoods))
	if report := doctorExpect(t, bed.Caddy, nil, "fail gateway", "fail journal"); len(report) < 10 {
		t.Errorf("want the providers checked before the first start, got %v", report)
	}

	bed.Configure(testbed.Shop(operatorShop))
	bed.Restart()
	bed.Stop()
	db, err := sql.Open("sqlite", bed.Journal)
	if err != nil {
		t.Fatal(err)
	}
	var page, size int64
	_, err = db.Exec("CREATE TRIGGER refuse BEFORE INSERT ON documents BEGIN SELECT raise(ABORT, 'no space'); END")
	if err := errors.Join(err, db.QueryRow("SELECT rootpage, page_size FROM sqlite_schema, pragma_page_size WHERE name = 'claims'").Scan(&page, &size), db.Close()); err != nil {
		t.Fatal(err)
	}
	doctorExpect(t, bed.Caddy, nil, "fail gateway", "fail journal writable")

	file, err := os.OpenFile(bed.Journal, os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := file.WriteAt(bytes.Repeat([]byte{0xff}, 64), (page-1)*size); errors.Join(err, file.Close()) != nil {
		t.Fatal(err)
	}
	doctorExpect(t, bed.Caddy, nil, "fail gateway", "fail journal writable", "fail journal sound")
	operatorExpect(t, bed.Command("backup", "copy.db"), 1, "malformed")
	if left, _ := filepath.Glob(filepath.Join(bed.Dir, "copy.db*")); left != nil {
		t.Errorf("a failed backup left %q", left)
	}

	bed.WriteFile("commerce.db", "not a database, but long enough to have been one")
	doctorExpect(t, bed.Caddy, nil, "fail gateway", "fail journal")
}

func TestDoctorTriesTheCheckoutChannels(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	file := testbed.Shop("{$RAIL_STRIPE}\ncheckout {\nquote POST /quote\norder POST /order\nexpose acp ucp\n}\nadapter acp {\ntoken doctor-token\n}")
	expect := func(want pipeline.Health) {
		t.Helper()
		bed.Configure(file)
		checks := operatorJSON[[]pipeline.Check](t, bed.Command("doctor", "--json"))
		for _, name := range []string{"channel acp", "channel ucp"} {
			if !slices.ContainsFunc(checks, func(c pipeline.Check) bool { return c.Name == name && c.Result == want }) {
				t.Errorf("want %s to %s, got %v", name, want, checks)
			}
		}
	}
	bed.Start(file)
	expect(pipeline.Pass)
	bed.Reload(testbed.Shop(operatorShop))
	expect(pipeline.Fail)
}
