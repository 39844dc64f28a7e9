// Package buyer pays for HTTP calls by x402 and MPP, one step at a time if asked:
//
//	challenge, err := call.Send(ctx)
//	proof, err := wallet.X402(challenge)
//	result, err := call.With(proof).Send(ctx)
//
// It is written from the protocols alone, so that it checks the rails independently.
package buyer

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"
)

// An early refusal would break a write that is under way, and be lost. So a body
// up to this size leaves in one write with its headers, and a larger one asks first, as curl's does.
const sentAtOnce = 16 << 10

// client follows no redirect and decompresses nothing, so callers see what was sent.
// It never reuses a connection, because Go silently repeats a request whose reused connection breaks.
var client = &http.Client{
	Transport: &http.Transport{
		DisableKeepAlives: true, DisableCompression: true, ExpectContinueTimeout: time.Minute, WriteBufferSize: 4 * sentAtOnce,
	},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	Timeout:       3 * time.Minute,
}

// Method answers a 402 with a proof of payment: Wallet.X402, Wallet.X402V1, Wallet.MPP or Card.MPP.
type Method func(challenge *Response) (Proof, error)

// Request is a call that can be sent any number of times.
type Request struct {
	Method string
	URL    string
	Header http.Header
	Body   []byte
}

// NewRequest makes a request. A body is labelled as JSON.
func NewRequest(method, url, body string) Request {
	r := Request{Method: method, URL: url, Header: http.Header{}, Body: []byte(body)}
	if body != "" {
		r.Header.Set("Content-Type", "application/json")
	}
	return r
}

// WithHeader returns a copy with a header set. "Host" works too.
func (r Request) WithHeader(name, value string) Request {
	header := http.Header{}
	maps.Copy(header, r.Header)
	header.Set(name, value)
	r.Header = header
	return r
}

// With returns a copy that carries a proof.
func (r Request) With(proof Proof) Request { return r.WithHeader(proof.Header, proof.Value()) }

// Open sends the request, and leaves the answer's body to the caller, as a stream needs.
func (r Request) Open(ctx context.Context) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, r.Method, r.URL, bytes.NewReader(r.Body))
	if err != nil {
		return nil, err
	}
	maps.Copy(req.Header, r.Header)
	req.Host = r.Header.Get("Host")
	if len(r.Body) > sentAtOnce {
		req.Header.Set("Expect", "100-continue")
	}
	return client.Do(req)
}

// OpenPaid is Open that, if the answer is 402, pays once and sends the request again, as a stock client does.
func (r Request) OpenPaid(ctx context.Context, pay Method) (*http.Response, error) {
	res, err := r.Open(ctx)
	if err != nil || res.StatusCode != http.StatusPaymentRequired {
		return res, err
	}
	challenge, err := read(res, nil)
	if err != nil {
		return nil, err
	}
	proof, err := pay(challenge)
	if err != nil {
		return nil, err
	}
	return r.With(proof).Open(ctx)
}

// Send is Open that reads the answer. If the body breaks off, it returns what came and an error.
func (r Request) Send(ctx context.Context) (*Response, error) { return read(r.Open(ctx)) }

// Buy is OpenPaid that reads the answer.
func (r Request) Buy(ctx context.Context, pay Method) (*Response, error) {
	return read(r.OpenPaid(ctx, pay))
}

func read(res *http.Response, err error) (*Response, error) {
	if err != nil {
		return nil, err
	}
	defer func() { _ = res.Body.Close() }()
	body, err := io.ReadAll(res.Body)
	return &Response{Status: res.StatusCode, Header: res.Header, Body: body}, err
}

// Response is a whole answer.
type Response struct {
	Status int
	Header http.Header
	Body   JSON // or any other bytes

	metaChallenges []MPPChallenge // those of an Unwrapped tool result
}

// Code returns the code of a problem document, or "" for any other answer.
func (r *Response) Code() string {
	if r.Status < http.StatusBadRequest {
		return ""
	}
	return r.Body.Get("code")
}

// Receipt returns the gateway's receipt id.
func (r *Response) Receipt() string { return r.Header.Get("Agent-Receipt") }

// Challenged reports whether a stock client would find something to pay in the answer's headers.
func (r *Response) Challenged() bool {
	return r.Header.Get("Payment-Required") != "" || len(r.MPPChallenges()) > 0
}

// Decoded returns the JSON in a base64 header: Payment-Required, Payment-Response,
// X-Payment-Response or Payment-Receipt. It is nil unless the header uses its protocol's alphabet.
func (r *Response) Decoded(header string) JSON {
	encoding := base64.StdEncoding
	if strings.EqualFold(header, "Payment-Receipt") {
		encoding = base64.RawURLEncoding
	}
	decoded, err := encoding.DecodeString(r.Header.Get(header))
	if err != nil || !json.Valid(decoded) {
		return nil
	}
	return decoded
}

func (r *Response) String() string {
	return fmt.Sprintf("%d %.1000s", r.Status, bytes.TrimSpace(r.Body))
}
