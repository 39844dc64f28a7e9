package buyer

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/tempo"
)

// tempoLifetime is near the most that Tempo allows, so that a slow machine still pays in time.
const tempoLifetime = 270 * time.Second

// TempoWallet signs Tempo transactions.
type TempoWallet struct {
	Key tempo.Key

	alter func(*tempo.Transaction)
}

// OnTempo returns the wallet's account on Tempo, where it has the same key and address.
func (w Wallet) OnTempo() TempoWallet { return TempoWallet{Key: tempo.Secp256k1{PrivateKey: w.Key}} }

// Altering returns the same wallet, changing each transaction before it is signed.
func (w TempoWallet) Altering(alter func(*tempo.Transaction)) TempoWallet {
	w.alter = alter
	return w
}

// MPP pays the first tempo charge in an answer.
func (w TempoWallet) MPP(challenge *Response) (Proof, error) {
	return payMPP(challenge, "tempo", w.SignMPP)
}

// SignMPP pays a tempo charge in pathUSD, in pull mode.
func (w TempoWallet) SignMPP(c MPPChallenge) (Proof, error) {
	terms := c.Terms()
	if common.HexToAddress(terms.Get("currency")) != tempo.Token || terms.Get("methodDetails.chainId") != fmt.Sprint(tempo.ChainID) {
		return Proof{}, fmt.Errorf("the MPP charge is not in the sandbox's pathUSD: %s", terms)
	}
	var amount int64
	if err := json.Unmarshal([]byte(terms.Get("amount")), &amount); err != nil {
		return Proof{}, fmt.Errorf("reading the MPP request's amount: %w", err)
	}
	payment := tempo.TransferWithMemo(common.HexToAddress(terms.Get("recipient")), amount, c.tempoMemo())
	tx := tempo.NewTransaction(time.Now().Add(tempoLifetime).Unix(), payment)
	if w.alter != nil {
		w.alter(&tx)
	}
	payload := JSON(nil).Set("type", "transaction").Set("signature", hexutil.Bytes(tx.Sign(w.Key)))
	return c.credential(payload, fmt.Sprintf("did:pkh:eip155:%d:%s", tempo.ChainID, w.Key.Account())), nil
}

// tempoMemo is the memo that mppx writes for a challenge.
func (c MPPChallenge) tempoMemo() common.Hash {
	digest := func(text string, length int) []byte { return crypto.Keccak256([]byte(text))[:length] }
	const version = 1
	noClient := make([]byte, 10)
	return common.Hash(slices.Concat(digest("mpp", 4), []byte{version}, digest(c.Realm, 10), noClient, digest(c.ID, 7)))
}

// TempoTransaction returns the signed transaction in a TempoWallet's proof.
func (p Proof) TempoTransaction() []byte { return common.FromHex(p.JSON.Get("payload.signature")) }
