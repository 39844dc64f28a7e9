package commands

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyagentcommerce/caddy-agent-commerce/services/console"
)

func init() { register(consoleCommand) }

func consoleCommand() *cobra.Command {
	var port uint16
	cmd := onSites(&cobra.Command{
		Use:   "console",
		Short: "Serves the console to a browser on this machine",
		Long: `Serves the console on loopback until it is interrupted, with the server running
or stopped. It prints the address to open, which holds a token made for this run.`,
		Args: cobra.NoArgs,
	}, func(s *session, _ []string) error { return serveConsole(s, port) })
	cmd.Flags().Uint16Var(&port, "port", 0, "Listen on this port (default: any free one)")
	return cmd
}

func serveConsole(s *session, port uint16) error {
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
	if err != nil {
		return err
	}
	var work sync.WaitGroup
	defer work.Wait()
	ctx, stop := signal.NotifyContext(s.ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()

	var sites []*console.Site
	for _, configured := range s.sites {
		site := console.NewSite(configured, s.configured)
		sites = append(sites, site)
		work.Go(func() { site.KeepSummary(ctx) })
	}
	token := rand.Text()
	handler := console.Handler(func() []*console.Site { return sites }, console.Access{Token: token, ServedBy: console.ByCommand})
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	work.Go(func() {
		<-ctx.Done()
		stop()                                    // a second signal ends the process at once
		_ = server.Shutdown(context.Background()) // lets an action finish
	})

	// A browser sends no fragment, so the token reaches no log.
	url := fmt.Sprintf("http://%s%s#token=%s", listener.Addr(), console.Path, token)
	if err := cmp.Or(s.print(map[string]string{"url": url}, []string{url}), s.out.Flush()); err != nil {
		return err
	}
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}
