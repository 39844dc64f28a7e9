package voucher_test

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const goods = "You will write a rail."

// shop is Caddy, running testdata/Caddyfile.
type shop struct {
	*testing.T
	url, ledger string
	issuer      ed25519.PrivateKey
}

func open(t *testing.T) *shop {
	program := os.Getenv("CADDY_WITH_VOUCHER")
	if program == "" {
		t.Skip("set CADDY_WITH_VOUCHER to a Caddy that xcaddy has built with this module, as `.ci/run xcaddy` does")
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	_ = listener.Close()
	public, private, _ := ed25519.GenerateKey(nil)
	dir := t.TempDir()
	s := &shop{t, "http://127.0.0.1:" + port, filepath.Join(dir, "redeemed"), private}

	caddy := exec.CommandContext(t.Context(), program, "run", "--config", must(filepath.Abs("testdata/Caddyfile")))
	caddy.Dir, caddy.Stderr = dir, t.Output()
	caddy.Env = []string{"HOME=" + dir, "PORT=" + port, "VOUCHER_ISSUER=" + base64.StdEncoding.EncodeToString(public)}
	if err := caddy.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = caddy.Wait() }) // the test's context ends it
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		res, err := http.Get(s.url + "/.well-known/agent-commerce/health")
		if err == nil {
			_ = res.Body.Close()
			return s
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (s *shop) issue(terms string, lasts time.Duration) string {
	signed := fmt.Sprintf("%s:%d", terms, time.Now().Add(lasts).Unix())
	return signed + ":" + base64.StdEncoding.EncodeToString(ed25519.Sign(s.issuer, []byte(signed)))
}

// answer is what a call comes to, on either channel.
type answer struct{ text, challenge, receipt string }

func (s *shop) send(req *http.Request) (string, http.Header) {
	res := must(http.DefaultClient.Do(req))
	defer func() { _ = res.Body.Close() }()
	return string(must(io.ReadAll(res.Body))), res.Header
}

func (s *shop) overHTTP(payment string) answer {
	req := must(http.NewRequest(http.MethodGet, s.url+"/fortune", nil))
	req.Header.Set("Voucher-Payment", payment)
	text, header := s.send(req)
	return answer{text, header.Get("Voucher-Required"), header.Get("Voucher-Receipt")}
}

func (s *shop) overMCP(payment string) answer {
	if payment != "" {
		payment = `"voucher/payment":` + payment
	}
	call := `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"fortune","arguments":{},"_meta":{` + payment + `}}}`
	req := must(http.NewRequest(http.MethodPost, s.url+"/mcp", strings.NewReader(call)))
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Accept", "application/json, text/event-stream")
	text, _ := s.send(req)
	var reply struct {
		Result struct {
			Meta map[string]json.RawMessage `json:"_meta"`
		}
	}
	if err := json.Unmarshal([]byte(text), &reply); err != nil {
		s.Fatal(err, text)
	}
	return answer{text, string(reply.Result.Meta["voucher/required"]), string(reply.Result.Meta["voucher/receipt"])}
}

// pay answers a fresh challenge with a voucher.
func (s *shop) pay(call func(string) answer, voucher string) string {
	unpaid := s.expect(call(""), "payment_required")
	var terms struct{ Amount, Ticket string }
	if err := json.Unmarshal([]byte(unpaid.challenge), &terms); err != nil || terms.Amount != "0.10" {
		s.Fatalf("no challenge in %+v", unpaid)
	}
	return fmt.Sprintf(`{"voucher":%q,"ticket":%q}`, voucher, terms.Ticket)
}

func (s *shop) expect(a answer, text string) answer {
	s.Helper()
	if !strings.Contains(a.text, text) || text != goods && strings.Contains(a.text, goods) {
		s.Fatalf("want %q, got %+v", text, a)
	}
	return a
}

func TestSellsOverHTTPAndMCP(t *testing.T) {
	s := open(t)
	s.expect(s.overHTTP(s.pay(s.overHTTP, s.issue("acme:early:0.10:EUR", time.Hour))), "unavailable")
	if err := os.Mkdir(s.ledger, 0o700); err != nil {
		t.Fatal(err)
	}

	channels := map[string]func(string) answer{"http": s.overHTTP, "mcp": s.overMCP}
	for serial, call := range channels {
		voucher := s.issue("acme:"+serial+":0.10:EUR", time.Hour)
		payment := s.pay(call, voucher)
		for range 2 { // the second is a redelivery
			if sold := s.expect(call(payment), goods); sold.receipt != `{"status":"settled","reference":"`+serial+`"}` {
				t.Errorf("%s: the receipt is %s", serial, sold.receipt)
			}
		}
		for _, other := range channels {
			s.expect(other(s.pay(other, voucher)), "payment_replayed")
		}
		for _, bad := range []string{
			s.issue("acme:small:0.01:EUR", time.Hour), s.issue("rival:theirs:0.10:EUR", time.Hour), s.issue("acme:late:0.10:EUR", time.Second),
			s.issue("acme:a/b:0.10:EUR", time.Hour), strings.Replace(voucher, ":"+serial+":", ":forged:", 1),
		} {
			s.expect(call(s.pay(call, bad)), "payment_invalid")
		}
	}
	if filed := must(os.ReadDir(s.ledger)); len(filed) != len(channels) {
		t.Errorf("the ledger holds %v", filed)
	}
	if catalog, _ := s.send(must(http.NewRequest(http.MethodGet, s.url+"/openapi.json", nil))); !strings.Contains(catalog, `"protocols":[{"voucher":{}}]`) {
		t.Errorf("the rail is not in %s", catalog)
	}
}
