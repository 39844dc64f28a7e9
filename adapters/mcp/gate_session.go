package mcp

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/owner"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// session is a session of the merchant's server. The client gets it encrypted, as its session id.
// So any node can check its owner without storing anything, and a client cannot take the
// server's own id round the gate to a path that is passed.
type session struct {
	// ID is the server's.
	ID    string       `json:"id"`
	Owner *owner.Owner `json:"owner"`
}

// sessionCipher encrypts sessions with a key that the site's nodes share.
type sessionCipher struct{ aead cipher.AEAD }

// Start implements pipeline.Starter.
func (a *Adapter) Start(ctx context.Context) error {
	if a.Gate == nil {
		return nil
	}
	key, err := a.pipeline.Journal().Secret(ctx, a.pipeline.Scope(), "mcp-session-key", newSessionKey)
	if err != nil {
		return fmt.Errorf("loading the key for MCP sessions: %w", err)
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		return err
	}
	a.Gate.sessions.Store(&sessionCipher{aead})
	return nil
}

func newSessionKey() ([]byte, error) {
	key := make([]byte, 32)
	_, err := rand.Read(key)
	return key, err
}

func (c *sessionCipher) seal(s session) string {
	return base64.RawURLEncoding.EncodeToString(c.aead.Seal(nil, nil, encode(s), nil))
}

func (c *sessionCipher) open(id string) (session, error) {
	var s session
	sealed, err := base64.RawURLEncoding.DecodeString(id)
	if err != nil {
		return s, err
	}
	text, err := c.aead.Open(nil, nil, sealed, nil)
	if err != nil {
		return s, err
	}
	err = json.Unmarshal(text, &s)
	return s, err
}

// enterSession puts the server's session id in the caller's request in place of the client's.
// The writer that it returns does the reverse. method is the message's, if there is one.
func (g *Gate) enterSession(w http.ResponseWriter, caller *pipeline.Caller, method string) (*sessionWriter, *refusal) {
	sessions := g.sessions.Load()
	if sessions == nil {
		return nil, refuseForNow()
	}
	answer := &sessionWriter{ResponseWriter: w, gate: g, caller: caller}

	request := *caller.HTTP
	request.Header = maps.Clone(request.Header)
	request.Header.Del(sessionHeader)
	// A handshake begins a new session. Inside an old one, it could reset that under a paid call.
	if id := caller.HTTP.Header.Get(sessionHeader); id != "" && method != methodInitialize {
		s, err := sessions.open(id)
		if err != nil || !s.Owner.Became(g.pipeline, caller) {
			problem := pipeline.NewProblem(pipeline.NotFound,
				"There is no such session, or it was opened with other credentials. Send initialize to begin a new one.")
			return nil, &refusal{code: jsonrpc.CodeInvalidRequest, problem: problem}
		}
		request.Header.Set(sessionHeader, s.ID)
		answer.serverID = s.ID
		answer.clientID = id
	}
	caller.HTTP = &request
	return answer, nil
}

func refuseForNow() *refusal {
	problem := pipeline.NewProblem(pipeline.Unavailable,
		"The gateway cannot reach its records at the moment. Send the same request again shortly.")
	return &refusal{code: jsonrpc.CodeInternalError, problem: problem}
}

// sessionWriter gives the client its own id for the session that the server's answer names.
type sessionWriter struct {
	http.ResponseWriter
	gate   *Gate
	caller *pipeline.Caller
	// These are the two ids of the request's session, if it has one.
	serverID, clientID string
	begun              bool
}

func (s *sessionWriter) WriteHeader(status int) {
	if s.begun || status < http.StatusOK {
		return
	}
	s.begun = true
	if len(s.gate.other.BackendHeader) > 0 { // the cookie may be a session of the gateway's own account
		s.Header().Del("Set-Cookie")
	}
	if id := s.Header().Get(sessionHeader); id != "" {
		s.Header().Set(sessionHeader, s.clientIDFor(id))
	}
	s.ResponseWriter.WriteHeader(status)
}

func (s *sessionWriter) clientIDFor(serverID string) string {
	if serverID == s.serverID { // clients refuse an id that changes
		return s.clientID
	}
	g := s.gate
	return g.sessions.Load().seal(session{ID: serverID, Owner: owner.Of(g.pipeline, g.other, s.caller)})
}

func (s *sessionWriter) Write(data []byte) (int, error) {
	s.WriteHeader(http.StatusOK)
	return s.ResponseWriter.Write(data)
}

func (s *sessionWriter) Unwrap() http.ResponseWriter { return s.ResponseWriter }

var _ pipeline.Starter = (*Adapter)(nil)
