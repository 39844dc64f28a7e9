package report_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/storetest"
)

const (
	evmPayer        = "0x71C7656EC7ab88b098defB751B7401B5f6d8976F"
	evmHash         = "0x5c504ed432cb51138bcf09aa5e8a410dd4a1e204ef84bfed1be16dfba1b22060"
	solanaPayer     = "9xQeWvG816bUx9EPjHmaT23yvVM2ZWbrrpZb9PusVFin"
	solanaSignature = "5VERv8NMvzbJMEkV8xnrLkEaWRtSz9CosKDYjCJjBRnbJLgp8uirBgmQpjKhoR4tjF3ZpRzrFmBV6UjKdiSZkQUW"
	intent          = "pi_3MtwBwLkdIwHu7ix28a3tqPa"
)

// sale makes a settled transaction of the site that these tests search.
func (w *summaryWorld) sale(network, payer, reference string) *journal.Transaction {
	w.clock.Add(time.Hour.Milliseconds())
	tx := w.begin(w.now())
	tx.Site, tx.Mode, tx.Owner = "a", journal.Live, ""
	p := &tx.Payment
	p.Status, p.Prepaid, p.Network, p.Payer, p.Reference = journal.Settled, false, network, payer, reference
	p.Price.Amount = 1
	return tx
}

func (w *summaryWorld) search(text string) (ids []string) {
	w.Helper()
	found, err := w.nodes[0].Search(w.Context(), journal.Filter{Site: "a", Mode: journal.Live, Limit: 100}, text)
	w.must(err)
	for _, tx := range found {
		ids = append(ids, tx.ID)
	}
	return ids
}

func TestSearchTakesWhatAPersonPastes(t *testing.T) {
	storetest.OnEachStore(t, func(t *testing.T, source journal.Source) {
		w := newSummaryWorld(t, source)
		evm := w.sale("eip155:8453", evmPayer, evmHash)
		solana := w.sale("solana:5eykt4UsFv8P8NJdTREpY1vzqKqZKvdp", solanaPayer, solanaSignature)
		otherCase := w.sale(solana.Payment.Network, strings.ToLower(solanaPayer), "")
		card := w.sale("", "", intent)
		card.Subject = "100%_off…now"
		card.Order = "Order-1042"
		card.Payment.Price.Amount = 10
		w.commitBeside(nil, w.all)
		for _, reference := range []string{"re_first", "re_second"} {
			card.Payment.RefundAmount = 1
			card.Refund(reference)
			w.must(w.nodes[0].Commit(t.Context(), journal.Change{Transaction: card}))
		}

		reversed := w.sale("", "", "")
		w.commitBeside(nil, []*journal.Transaction{reversed})
		for _, kind := range []journal.EntryKind{journal.Chargeback, journal.ChargebackReversed} {
			reversed.Move(kind, 1, "du_won")
			w.must(w.nodes[0].Commit(t.Context(), journal.Change{Transaction: reversed}))
		}

		finds := map[string]*journal.Transaction{
			"71c7656e":        evm,
			"0X71C7":          evm,
			"0x71C765…d8976F": evm,
			"0x71...976f":     evm,
			"0x71C7...":       evm,
			"5c504e…b22060":   evm,
			"0x71C765…d8976E": nil,
			"c7656e":          nil,
			evmHash + "0":     nil,

			"https://basescan.org/tx/" + evmHash + "#eventlog":                                    evm,
			"basescan.org/address/" + evmPayer:                                                    evm,
			"https://basescan.org/token/0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913?a=" + evmPayer: evm,
			"https://explorer.solana.com/tx/" + solanaSignature + "?cluster=devnet":               solana,
			"https://dashboard.stripe.com/acct_1032D82eZvKYlo2C/test/payments/" + intent:          card,
			"https://example.com/agent-commerce/#/transactions/" + card.ID:                        card,

			solanaPayer:  solana,
			"9xQe…VFin":  solana,
			"9xQe…vfin":  nil,
			"9xqew":      otherCase,
			"9XQEW":      nil,
			"5verv8nmvz": nil,

			"du_won":                           reversed,
			"re_fir":                           card,
			"re_sec":                           card,
			"order-10":                         card,
			"PI_3MTW":                          card,
			card.Subject:                       card,
			"100%":                             card,
			"1%":                               nil,
			card.ID[:8] + "…" + card.ID[26:]:   card,
			strings.ToUpper(solana.ID[:12]):    solana,
			card.ID[:8] + "…" + solana.ID[26:]: nil,
		}
		check := func() {
			for text, tx := range finds {
				var want []string
				if tx != nil {
					want = []string{tx.ID}
				}
				if got := w.search(text); !slices.Equal(got, want) {
					t.Errorf("%s: found %v, want %v", text, got, want)
				}
			}
			for _, tx := range []*journal.Transaction{evm, solana, card} {
				for _, value := range []string{tx.ID, tx.Payment.Payer, tx.Payment.Reference, strings.TrimPrefix(tx.Payment.Reference, "0x")} {
					for length := 1; length <= len(value); length++ {
						if !slices.Contains(w.search(value[:length]), tx.ID) {
							t.Errorf("%s is not found by %s", value, value[:length])
						}
					}
				}
			}
		}
		check()
		w.catchUp()
		check()
	})
}

// A search that reads a block which it could have skipped is slow on a large journal. These
// values are changed behind the summary's back, so only such a search finds them.
func TestSearchSkipsBlocksThatLackTheText(t *testing.T) {
	storetest.OnEachStore(t, func(t *testing.T, source journal.Source) {
		w := newSummaryWorld(t, source)
		for n := range 500 {
			hash := fmt.Sprintf("0x%x", journal.Key(fmt.Sprint(n)))
			w.sale("eip155:8453", evmPayer, hash)
		}
		w.commitBeside(nil, w.all)
		w.catchUp()
		for text, value := range map[string]string{
			"z": "zebra", "no": "nothing", "0xg": "0xg", "pi": intent, "bal_": "bal_1",
			"0x71C7656EC7ab88b098de": evmPayer,
			"0x5c…2060":              evmHash,
		} {
			hide := journal.Statement{SQL: "UPDATE transactions SET reference = ?, payer = '' WHERE site = ?", Args: []any{value, "a"}}
			w.must(w.nodes[0].Store().Write(t.Context(), []journal.Statement{hide}))
			if found := w.search(text); len(found) > 0 {
				t.Errorf("a search for %s read the block", text)
			}
		}
	})
}
