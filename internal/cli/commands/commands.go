// Package commands adds `caddy agent-commerce` to Caddy's command line.
// Each subcommand is one file that calls register from its init function.
package commands

import (
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"
)

var subcommands []func() *cobra.Command

// register adds a subcommand. It takes a constructor so that every command
// tree has flag values of its own.
func register(build func() *cobra.Command) {
	subcommands = append(subcommands, build)
}

func init() {
	caddycmd.RegisterCommand(caddycmd.Command{
		Name:      "agent-commerce",
		Usage:     "<command>",
		Short:     "Sets up and operates the agent_commerce gateway",
		CobraFunc: addSubcommands,
	})
}

func addSubcommands(parent *cobra.Command) {
	// Without these, cobra answers a misspelt subcommand with help and status 0.
	parent.Args = cobra.NoArgs
	parent.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	for _, build := range subcommands {
		parent.AddCommand(build())
	}
}
