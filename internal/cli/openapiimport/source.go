package openapiimport

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"
)

const fetchTimeout = time.Minute

// source is where a document and the files that it refers to are read.
type source struct {
	// label is the document's place, without credentials, and name its file name.
	label, name string
	document    func() (io.ReadCloser, error)
	// beside opens a file in the document's folder or below.
	beside func(name string) (io.ReadCloser, error)
}

// newSource takes a file's path or a URL.
func newSource(location string) (source, error) {
	if !strings.HasPrefix(location, "http://") && !strings.HasPrefix(location, "https://") {
		return source{
			label:    location,
			name:     filepath.Base(location),
			document: func() (io.ReadCloser, error) { return os.Open(location) },
			beside:   func(name string) (io.ReadCloser, error) { return os.OpenInRoot(filepath.Dir(location), name) },
		}, nil
	}
	address, err := url.Parse(location)
	if err != nil {
		return source{}, fmt.Errorf("the document's URL is malformed: %w", errors.Unwrap(err))
	}
	return source{
		label:    address.Scheme + "://" + address.Host + address.Path,
		name:     documentName(address),
		document: func() (io.ReadCloser, error) { return fetch(address) },
		beside:   func(name string) (io.ReadCloser, error) { return fetch(address.ResolveReference(&url.URL{Path: name})) },
	}, nil
}

func documentName(address *url.URL) string {
	if _, name := path.Split(address.Path); name != "" {
		return name
	}
	return "openapi"
}

// fetch follows a redirect only within the host that the merchant named.
func fetch(address *url.URL) (io.ReadCloser, error) {
	const maxRedirects = 5
	client := &http.Client{Timeout: fetchTimeout, CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		if next.URL.Host != address.Host || len(earlier) > maxRedirects {
			return fmt.Errorf("the server redirects to %s%s; give the final URL instead", next.URL.Host, next.URL.Path)
		}
		return nil
	}}
	res, err := client.Get(address.String()) //nolint:noctx // the client has a time-out
	if err != nil {
		return nil, errors.Unwrap(err) // without the URL, whose query may hold a key
	}
	if res.StatusCode != http.StatusOK {
		res.Body.Close()
		return nil, fmt.Errorf("the server answers %d %s", res.StatusCode, http.StatusText(res.StatusCode))
	}
	return res.Body, nil
}
