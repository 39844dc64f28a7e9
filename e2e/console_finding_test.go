package e2e

import (
	"bufio"
	"errors"
	"net"
	"net/http"
	"strings"
	"syscall"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
)

// This file has the scenes of TestConsolePages in which the operator only looks.

func (c consoleTour) signIn() {
	c.visit("/")
	c.see("in the Caddyfile")
	c.look("sign-in")
	c.fill("Console token", consoleToken)
	c.press("Open the console")
	c.see("Latest transactions")
}

func (c consoleTour) openNewTab() {
	c.visit("/transactions?q=sold.today")
	c.seeRows(1)
	c.do("followInNewTab", "sold.today")
	c.see("What was bought")
	c.until("localStorage.getItem('agent-commerce-token') === null") // which the site's other pages could read
}

// runCommand starts the console command, and returns the address that it prints.
func (c consoleTour) runCommand(port string) (address string, stop func()) {
	cmd := c.bed.Prepare("agent-commerce", "console", "--config", c.bed.Config, "--port", port)
	output, err := cmd.StdoutPipe()
	if err := errors.Join(err, cmd.Start()); err != nil {
		c.t.Fatal(err)
	}
	line, _ := bufio.NewReader(output).ReadString('\n')
	return strings.TrimSpace(line), func() {
		if err := errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()); err != nil {
			c.t.Errorf("stopping the command: %v", err)
		}
	}
}

func (c consoleTour) restartCommand() {
	c.begin(c.size, "UTC")
	_, port, _ := net.SplitHostPort(c.bed.FreeAddr())
	address, stop := c.runCommand(port)
	c.open(address)
	c.see("Latest transactions")
	page, _, _ := strings.Cut(address, "#")
	c.do("openInNewTab", page+"#/transactions?q=sold.today")
	c.seeRows(1)

	stop()
	c.follow("Attention")
	c.see("The console command has stopped")
	address, stop = c.runCommand(port)
	defer stop()
	c.follow("Transactions")
	c.see("Paste the address that caddy agent-commerce console printed")
	c.look("sign-in-again")
	c.fill("Console token", address)
	c.press("Open the console")
	c.see("sold.today")
}

func (c consoleTour) search() {
	wallet := c.bed.NewWallet()
	sold := c.sell("/v1/verify", wallet.X402, backendServes)
	address, hash := wallet.Address.Hex(), c.bed.Receipt(sold).Get("payment.externalReference")
	short := address[:8] + "…" + address[len(address)-6:]

	for _, text := range []string{
		address[:10], strings.ToLower(address[2:12]), short, hash[:12], hash[2:], sold.Receipt()[:14],
		"https://sepolia.basescan.org/tx/" + hash,
	} {
		c.visit("/transactions?q=nobody")
		c.see("Nothing matches")
		c.fill("Search", text)
		c.see(short)
		c.seeRows(1)
	}

	// The way back keeps the search and the state.
	c.choose("State", "Owed")
	c.see("Nothing matches")
	c.choose("State", "Delivered")
	c.see(short)
	c.look("search")
	c.follow("company.verify")
	c.see("The buyer paid and was served.")
	c.follow("← Transactions")
	c.seeRows(1)
	c.until("document.querySelector('[type=search]')?.value.endsWith('" + hash + "')")
	c.until("document.querySelector('.filters select').value === 'delivered'")
}

func (c consoleTour) selectText() {
	wallet := c.bed.NewWallet()
	c.visit("/transactions?q=" + wallet.Address.Hex())
	c.do("select", "Nothing matches")
	c.see("Updates are paused while text is selected.")
	c.look("paused")
	c.sell("/v1/verify", wallet.X402, backendServes)
	c.press("Resume")
	c.miss("Updates are paused")
	c.seeRows(1)
}

func (c consoleTour) showToday() {
	c.visit("/?currency=GBP")
	c.see("24.00 GBP")
	c.follow("Today")
	c.see("13.00 GBP", "By hour")
	c.miss("24.00 GBP")
	c.look("today")
	c.follow("00:00 13.00 GBP")
	c.see("This period’s books", "sold.today")
	c.seeRows(1)
}

func (c consoleTour) choosePeriod() {
	c.begin(c.size, kathmandu.String())
	c.visit("token=none")
	c.fill("Console token", consoleToken)
	c.press("Open the console")
	c.see("Latest transactions")
	c.fill("First day", "2026-03-08")
	c.fill("Last day", "2026-03-12")
	c.press("Show")
	c.see("10.00 EUR")
	c.look("period")

	c.follow("Mar 10 7.00 EUR")
	c.see("Mar 10, 2026 ×", "sold.tenth", "00:05:00")
	c.seeRows(1)
	c.look("bar")

	c.follow("This period’s books")
	c.seeLine("Sales", "7.00")
	c.see("These figures will never change.")
	c.look("books")
	export := c.download("Download CSV")
	if lines := strings.Split(strings.TrimSpace(export), "\n"); len(lines) != 2 || !strings.Contains(lines[1], "sold.tenth") {
		c.t.Errorf("want the day's one sale, got\n%s", export)
	}
	byCommand := c.bed.Command("export", "--since", "2026-03-10", "--until", "2026-03-11", "--timezone", kathmandu.String())
	if export != byCommand.Stdout {
		c.t.Errorf("the download is\n%s\nand the command's export is\n%s", export, byCommand)
	}
}

func (c consoleTour) checkHealth() {
	c.sell("/v1/report", c.bed.Card.MPP, backendFails)
	const facilitatorFails = "[...document.querySelectorAll('.checks li')].some((check) => /^Fail.*facilitator/s.test(check.textContent))"
	c.visit("/health")
	c.see("Checked")
	c.until("!" + facilitatorFails)
	c.miss("transactions --owed")
	c.look("health")
	c.follow("Serve or refund these buyers")
	c.seeLine("report", "Owed")

	c.bed.Facilitator.Supported.Set(fault.Status(http.StatusServiceUnavailable))
	c.follow("Health")
	c.until(facilitatorFails)
}

func (c consoleTour) readBalance() {
	granted := creditCommand(c.t, c.bed.Bed, "credit", "grant", "3.00", "USDC", "--reason", "trial for Globex")
	id := granted.Get("id")
	c.visit("/credit")
	c.seeLine(id, "trial for Globex")
	c.look("credit")
	c.follow(id)
	c.seeLine("Credit granted", "trial for Globex", "+3.00")

	c.bed.Backend.Once(backendServes)
	c.bed.Receipt(c.bed.Send(c.bed.Post("/v1/verify", `{}`).With(buyer.Credit(granted.Get("token")))))
	operatorExpect(c.t, c.bed.Command("credit", "refund", id, "--amount", "1.00", "--reference", "wire 17", "--reason", "unused"), 0)
	c.visit("/transactions?q=" + id[:20])
	c.follow(id)
	c.see("1.92 USDC")
	c.seeLine("Credit spent", "company.verify", "-0.08")
	c.seeLine("Credit repaid", "wire 17", "unused", "-1.00")
	c.seeRows(3)
	c.look("balance")

	wallet := c.bed.NewWallet()
	c.openSale(c.bed.Buy(c.bed.Post("/.well-known/agent-commerce/credit/starter", ""), wallet.X402))
	c.follow("bal_")
	c.see("Bought by", wallet.Address.Hex())
	c.seeLine("Credit bought", "+5.00")
}

func (c consoleTour) readOrder() {
	session := c.bed.open()
	done := c.bed.expect(c.bed.send(c.bed.completion(session, c.bed.grant(""))), "completed", "")
	c.visit("/transactions?q=" + session[1:len(session)-2])
	c.seeRows(1)
	c.follow("checkout")
	c.see("2 × ", "(mug)", done.Get("order.id"))
	c.miss("Secret Lane")
	c.look("order")
}

func (c consoleTour) readUsage() {
	pack := c.bed.Buy(c.bed.Post("/.well-known/agent-commerce/credit/starter", ""), c.bed.NewWallet().X402)
	c.bed.Backend.Once(fault.Answer(http.StatusOK, `{"model":"small","choices":[],"usage":{"prompt_tokens":1200,"completion_tokens":300}}`))
	call := c.bed.Post("/v1/chat/completions", `{"model":"small","messages":[{"role":"user","content":"Hello"}]}`)
	c.openSale(c.bed.Send(call.With(buyer.Credit(pack.Body.Get("token")))))
	c.see("small", "1,200 input · 300 output", "0.00024 USDC")
	c.look("usage")
}
