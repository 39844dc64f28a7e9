// Command sandbox runs a local world to sell in, with worthless money, and buys from it.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// defaultPort is the gateway's. The world's services take the next six.
const defaultPort = 8402

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := command().ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func command() *cobra.Command {
	var port int
	root := demoCommand(&port)
	root.PersistentFlags().IntVar(&port, "port", defaultPort, "the gateway's port; the services take the next six; 0 picks free ones")
	root.AddCommand(serveCommand(&port), buyCommand(&port))
	root.SilenceUsage = true
	root.CompletionOptions.DisableDefaultCmd = true
	return root
}
