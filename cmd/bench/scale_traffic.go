package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/loopback"
)

// sale is the ordinary paid call, to a gateway.
func sale(name string, g gateway) row {
	return row{name: name, gateway: g, path: "/paid", pay: inHeader(buyer.Wallet.X402), want: sold}
}

// manyInFlight has thousands of buyers pay at the same moment, and again as each is answered.
func (b *bench) manyInFlight(ctx context.Context) (table, error) {
	slow, err := loopback.Serve(0, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(time.Second)
		new(services).backend(w, r)
	}))
	if err != nil {
		return nil, err
	}
	defer slow.Close()
	crowd := func(name string, g gateway, buyers int, settling time.Duration) row {
		r := sale(name, g)
		r.connections, r.settleTime = buyers, settling
		return r
	}
	plain := crowd("5,000 at plain `reverse_proxy`, to a one-second backend", caddy("reverse_proxy "+slow.URL), 5000, 0)
	plain.pay, plain.want = nil, outcome{}

	figures := table{{"Buyers at once", "Served", "Shed with 503", "All took, ms", "CPU each, µs", "Peak, MB"}}
	for _, c := range []struct {
		row
		each  int
		sheds bool
	}{
		{crowd("5,000", shop("x402", ""), 5000, time.Second), 4, false},
		{plain, 4, false},
		{crowd("1,500, with `max_in_flight 1000`", shop("x402", "max_in_flight 1000"), 1500, 3*time.Second), 1, true},
	} {
		if b.skips(c.name) {
			continue
		}
		r := c.row
		err := b.play(ctx, r, func(s *stage) (int64, error) {
			l, err := newLoad(ctx, r, s)
			if err != nil {
				return 0, err
			}
			defer l.close()
			l.paid = slices.Repeat([][]byte{l.unpaid}, r.connections*c.each) // which stands if the row does not pay
			if err := l.sign(ctx, len(l.paid)); err != nil {
				return 0, err
			}
			cpuBefore, errBefore := s.gateway.cpu()
			began := time.Now()
			served, shed, err := l.rush()
			elapsed := time.Since(began)
			if (shed > 0) != c.sheds {
				err = errors.Join(err, fmt.Errorf("%d calls were shed", shed))
			}
			peak, errPeak := s.gateway.peakMB()
			cpu, errCPU := s.gateway.cpu()
			figures.add(c.name, served, shed, elapsed, float64((cpu-cpuBefore).Microseconds())/float64(len(l.paid)), peak)
			return served, errors.Join(err, errBefore, errCPU, errPeak) // so a call that was shed must have run and settled nothing
		})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.name, err)
		}
	}
	return figures, nil
}

// rush sends every signed call, and counts those that were served and those that were shed.
func (l *load) rush() (served, shed int64, err error) {
	var ok, refused atomic.Int64
	var buyers errgroup.Group
	for first, c := range l.conns {
		buyers.Go(func() error {
			for i := first; i < len(l.paid); i += len(l.conns) {
				switch answer, err := c.exchange(l.paid[i]); {
				case err != nil:
					return err
				case answer.Status == http.StatusOK && bytes.Contains(answer.Body, []byte(filler)):
					ok.Add(1)
				case answer.Status == http.StatusServiceUnavailable && bytes.Contains(answer.Body, []byte("at its limit")):
					refused.Add(1)
				default:
					return fmt.Errorf("wrong answer: %s", answer)
				}
			}
			return nil
		})
	}
	err = buyers.Wait()
	return ok.Load(), refused.Load(), err
}

// slowDisk has strace hold each fsync for 5 ms more. Its seccomp filter lets every other
// system call by untouched, and -D leaves the gateway the process that was started.
func (b *bench) slowDisk(ctx context.Context) (table, error) {
	trace := filepath.Join(b.dir, "fsyncs")
	plain := sale("As it is", shop("x402", ""))
	plain.connections = 256
	slow := plain
	slow.name = "5 ms added to each fsync"
	slow.gateway.command = slices.Concat([]string{
		"strace", "-D", "-f", "--seccomp-bpf", "-qq", "-o", trace, "-e", "signal=none",
		"-e", "trace=fsync,fdatasync", "-e", "inject=fsync,fdatasync:delay_exit=5000",
	}, plain.gateway.command)
	figures, err := b.compare(ctx, "Disk, at 256 connections", plain, slow)
	if err != nil {
		return nil, err
	}
	if calls, err := os.ReadFile(trace); err != nil || !bytes.Contains(calls, []byte("(DELAYED)")) {
		return nil, errors.Join(errors.New("strace delayed nothing"), err)
	}
	return figures, nil
}

// largeDownloads buys files of growing size, with and without a declared length.
func (b *bench) largeDownloads(ctx context.Context) (table, error) {
	megabyte := bytes.Repeat([]byte(filler), 1000)
	files, err := loopback.Serve(0, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.URL.Query().Get("mb")) // the buyer checks what it gets
		if r.URL.Query().Get("length") == "declared" {
			w.Header().Set("Content-Length", strconv.Itoa(size*len(megabyte)))
		}
		for range size {
			_, _ = w.Write(megabyte)
		}
	}))
	if err != nil {
		return nil, err
	}
	defer files.Close()
	g := shop("x402", "capability file {\nroute GET /file\nprice 0.01 USDC\n}")
	g.config = strings.Replace(g.config, "$BACKEND", files.URL, 1)

	figures := table{{"Length", "Size, MB", "Time, ms", "CPU, ms", "Added to the peak, MB"}}
	for _, length := range []string{"declared", "unknown"} {
		for _, size := range []int{100, 1000} {
			err := b.play(ctx, row{gateway: g, want: outcome{settlements: 1}}, func(s *stage) (int64, error) {
				file := func(size int) error {
					return download(ctx, s.url(fmt.Sprintf("/file?mb=%d&length=%s", size, length)), int64(size*len(megabyte)))
				}
				errWarm := file(0)
				before, errBefore := s.gateway.peakMB()
				began := time.Now()
				cpu, times, err := s.cpuEach(func() error { return file(size) })
				after, errAfter := s.gateway.peakMB()
				figures.add(length, size, time.Since(began)/time.Duration(max(times, 1)), cpu, after-before)
				return 1 + times, errors.Join(errWarm, errBefore, err, errAfter)
			})
			if err != nil {
				return nil, err
			}
		}
	}
	return figures, nil
}

func download(ctx context.Context, url string, size int64) error {
	answer, err := buyer.NewRequest(http.MethodGet, url, "").OpenPaid(ctx, buyer.NewWallet().X402)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	got, err := io.Copy(io.Discard, answer.Body)
	if err == nil && (answer.StatusCode != http.StatusOK || got != size) {
		err = fmt.Errorf("wrong answer: %s with %d of %d bytes", answer.Status, got, size)
	}
	return err
}
