package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// What a hosted facilitator takes to answer.
const (
	realVerifyTime = 150 * time.Millisecond
	realSettleTime = time.Second
)

// The files of a run's one certificate, which the gateway and the facilitator both show.
const (
	certificateFile = "certificate.pem"
	keyFile         = "key.pem"
)

// overTLS makes a row's buyers use TLS, and gives it a facilitator that speaks HTTP/2 and takes
// as long as a real one. Each buyer then waits over a second for a call, so there are many of them.
func overTLS(r row) row {
	r.tls = true
	r.verifyTime = realVerifyTime
	r.settleTime = realSettleTime
	r.connections = 512
	if r.gateway.peer {
		r.gateway.command = slices.Concat(r.gateway.command, []string{"-cert", "$DIR/" + certificateFile, "-key", "$DIR/" + keyFile})
		return r
	}
	r.gateway.config = strings.NewReplacer(
		"admin $ADMIN\n", "admin $ADMIN\nauto_https off\ndefault_sni 127.0.0.1\n",
		"http://$LISTEN {\n", "https://$LISTEN {\ntls \"$DIR/"+certificateFile+"\" \"$DIR/"+keyFile+"\"\n",
	).Replace(r.gateway.config)
	return r
}

// serveFacilitator starts the row's facilitator. Over TLS it writes its certificate and key
// into dir, and returns the settings of a client that trusts them.
func serveFacilitator(r row, handler http.Handler, dir string) (*httptest.Server, *tls.Config, error) {
	if !r.tls {
		return httptest.NewServer(handler), nil, nil
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor != 2 {
			http.Error(w, "this row measures HTTP/2", http.StatusHTTPVersionNotSupported)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()

	write := func(name, kind string, der []byte) error {
		return os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
	}
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	err = errors.Join(err, write(keyFile, "PRIVATE KEY", key), write(certificateFile, "CERTIFICATE", server.Certificate().Raw))
	if err != nil {
		server.Close()
		return nil, nil, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	return server, &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS13}, nil
}
