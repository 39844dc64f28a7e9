package backend

import (
	"bufio"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"iter"
	"net/http"
	"slices"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	// maxCodings bounds the decoders, each with its window, that one answer can need.
	maxCodings = 2
	// maxZstdWindow is the limit for HTTP, by RFC 9659.
	maxZstdWindow = 8 << 20
)

// decoders open a reader for each content coding.
var decoders = map[string]func(io.Reader) (io.ReadCloser, error){
	"gzip":    openGzip,
	"x-gzip":  openGzip,
	"deflate": openDeflate,
	"br":      openBrotli,
	"zstd":    openZstd,
}

func openGzip(encoded io.Reader) (io.ReadCloser, error) { return gzip.NewReader(encoded) }

func openBrotli(encoded io.Reader) (io.ReadCloser, error) {
	return io.NopCloser(brotli.NewReader(encoded)), nil
}

func openZstd(encoded io.Reader) (io.ReadCloser, error) {
	decoder, err := zstd.NewReader(encoded, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
	if err != nil {
		return nil, err
	}
	return decoder.IOReadCloser(), nil
}

// openDeflate reads zlib's format, which the name stands for, and the bare one, which some servers send.
func openDeflate(encoded io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReader(encoded)
	head, err := buffered.Peek(2)
	if err != nil {
		return nil, err
	}
	const deflateMethod, checksumModulus = 8, 31 // RFC 1950
	if head[0]&0x0f == deflateMethod && (int(head[0])<<8|int(head[1]))%checksumModulus == 0 {
		return zlib.NewReader(buffered)
	}
	return flate.NewReader(buffered), nil
}

// codingsOf lists an answer's codings in the order in which they were applied. It returns nil if
// one is unknown: some servers put a character set there, and clients take such a body as it is.
func codingsOf(header http.Header) []string {
	var codings []string
	for _, line := range header["Content-Encoding"] {
		for name := range strings.SplitSeq(strings.ToLower(line), ",") {
			name = strings.TrimSpace(name)
			if name == "identity" {
				continue
			}
			if decoders[name] == nil {
				return nil
			}
			codings = append(codings, name)
		}
	}
	return codings
}

// Decode implements pipeline.Backend.
func (*Backend) Decode(result *pipeline.Result, to io.Writer) error {
	return decode(codingsOf(result.Header), bytes.NewReader(result.Body), to)
}

// decoding is a writer that takes an encoded body. Decoders pull their input, so they run as a
// coroutine of the writer's: all that a write allows to be decoded has been passed on when it returns.
type decoding struct {
	pending []byte
	resume  func() (struct{}, bool)
	stop    func()
	// suspend returns to the writer. It reports false once the body has ended.
	suspend func(struct{}) bool
	err     error
}

func newDecoding(codings []string, to io.Writer) *decoding {
	d := new(decoding)
	d.resume, d.stop = iter.Pull(func(suspend func(struct{}) bool) {
		d.suspend = suspend
		if err := decode(codings, d, to); err != nil {
			d.err = fmt.Errorf("decoding the answer's %s: %w", strings.Join(codings, " and "), err)
		}
	})
	return d
}

func decode(codings []string, from io.Reader, to io.Writer) error {
	if len(codings) > maxCodings {
		return fmt.Errorf("there are over %d codings", maxCodings)
	}
	for _, name := range slices.Backward(codings) {
		decoder, err := decoders[name](from)
		if err != nil {
			return err
		}
		defer decoder.Close()
		from = decoder
	}
	_, err := io.Copy(to, from)
	return err
}

func (d *decoding) Write(data []byte) (int, error) {
	if len(data) > 0 {
		d.pending = data
		d.resume()
	}
	if d.err != nil {
		return 0, d.err
	}
	return len(data), nil
}

// Read is for the decoders.
func (d *decoding) Read(into []byte) (int, error) {
	if len(d.pending) == 0 && !d.suspend(struct{}{}) {
		return 0, io.EOF
	}
	n := copy(into, d.pending)
	d.pending = d.pending[n:]
	return n, nil
}

// Close passes on the rest, and fails if the body has ended early. An empty body is no error.
func (d *decoding) Close() error {
	d.stop()
	return d.err
}
