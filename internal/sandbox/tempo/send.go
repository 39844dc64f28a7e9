package tempo

import (
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
)

const (
	// baseFee is in attodollars for each unit of gas.
	baseFee     = 20_000_000_000
	transferGas = 50_000
	blockGas    = 30_000_000
	// An expiring transaction must have more than leastValidity seconds left, and at most mostValidity.
	leastValidity = 3
	mostValidity  = 300
)

// feeOf converts gas at a price to millionths of a dollar.
func feeOf(gas, price uint64) *big.Int {
	fee := new(big.Int).Mul(new(big.Int).SetUint64(gas), new(big.Int).SetUint64(price))
	return fee.Div(fee, big.NewInt(1e12))
}

// Send mines a signed transaction, as anybody who holds its bytes can have done.
func (l *Ledger) Send(raw []byte) (common.Hash, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	mined, err := l.send(raw)
	if err != nil {
		return common.Hash{}, err
	}
	return mined.Hash, nil
}

func (l *Ledger) send(raw []byte) (*receipt, error) {
	t, signature, err := Parse(raw)
	if err != nil {
		return nil, err
	}
	account, key, err := recoverSender(t.Hash(), signature)
	if err != nil {
		return nil, err
	}
	if err := l.checkTerms(t); err != nil {
		return nil, err
	}
	if err := l.checkKey(t, keyOf{account, key}); err != nil {
		return nil, err
	}
	if need := feeOf(t.Gas, t.MaxFee); need.Cmp(big.NewInt(l.balances[account])) > 0 {
		return nil, fmt.Errorf("insufficient fee token balance: have %d, need %s", l.balances[account], need)
	}
	if err := l.useNonce(t, account); err != nil {
		return nil, err
	}
	if t.KeyAuthorization != nil {
		grant := t.KeyAuthorization.Grant
		l.keys[keyOf{account, grant.Key}] = keyInfo{expiry: grant.Expiry}
	}

	fee := feeOf(transferGas, baseFee).Int64()
	l.balances[account] -= fee
	events, succeeded := l.execute(account, t.Calls)
	events = append(events, transferred(account, feeManager, fee))
	return l.record(crypto.Keccak256Hash(t.With(signature)), succeeded, events), nil
}

// execute makes all of the calls or none.
func (l *Ledger) execute(account common.Address, calls []Call) (events []event, succeeded bool) {
	balances := maps.Clone(l.balances)
	for _, call := range calls {
		_, logged, err := l.run(balances, account, call)
		if err != nil {
			return nil, false
		}
		events = append(events, logged...)
	}
	l.balances = balances
	return events, true
}

var errLowGas = errors.New("intrinsic gas too low")

func (l *Ledger) checkTerms(t Transaction) error {
	now := l.now()
	expiring := t.NonceKey.Cmp(ExpiringNonce) == 0
	switch {
	case t.ChainID != ChainID:
		return errors.New("invalid chain id for signer")
	case len(t.Calls) == 0:
		return errors.New("the transaction has no calls")
	case slices.ContainsFunc(t.Calls, func(call Call) bool { return call.Value != 0 }):
		return errors.New("native value transfer not allowed")
	case len(t.FeePayer) > 0 || len(t.AuthorizationList) > 0:
		return errors.New("the sandbox has no fee payers or delegations")
	case len(t.FeeToken) > 0 && common.BytesToAddress(t.FeeToken) != Token:
		return errors.New("invalid fee token")
	case t.Gas < transferGas:
		return errLowGas
	case t.Gas > blockGas:
		return errors.New("intrinsic gas too high")
	case t.MaxFee < baseFee:
		return errors.New("max fee per gas less than block base fee")
	case expiring && (t.ValidBefore == 0 || t.ValidBefore > now+mostValidity):
		return fmt.Errorf("an expiring nonce needs a valid_before within %ds", mostValidity)
	case t.ValidBefore != 0 && t.ValidBefore <= now+leastValidity:
		return fmt.Errorf("valid_before (%d) must be > current time + %ds", t.ValidBefore, leastValidity)
	case t.ValidAfter > now:
		return errors.New("valid_after is in the future")
	}
	return nil
}

func (l *Ledger) checkKey(t Transaction, signer keyOf) error {
	info := l.keys[signer]
	if given := t.KeyAuthorization; given != nil {
		owner, err := recoverKey(crypto.Keccak256Hash(encode(given.Grant)), slices.Clone(given.Signature))
		if err != nil || owner != signer.account || given.Grant.ChainID != ChainID {
			return errors.New("keychain validation failed: the account did not sign the KeyAuthorization")
		}
		if given.Grant.Key == signer.key {
			info.expiry = given.Grant.Expiry
		}
	}
	if signer.key != signer.account && (info.revoked || info.expiry <= l.now()) {
		return errors.New("keychain validation failed: the access key is unknown, revoked or expired")
	}
	return nil
}

func (l *Ledger) useNonce(t Transaction, account common.Address) error {
	if t.NonceKey.Cmp(ExpiringNonce) == 0 {
		id := crypto.Keccak256Hash(t.Hash().Bytes(), account[:])
		if l.executed[id] {
			return errors.New("expiring nonce transaction replay")
		}
		l.executed[id] = true
		return nil
	}
	counter := nonceOf{account, common.BigToHash(t.NonceKey)}
	if next := l.nonces[counter]; t.Nonce != next {
		return fmt.Errorf("wrong nonce: next nonce %d, tx nonce %d", next, t.Nonce)
	}
	l.nonces[counter]++
	return nil
}
