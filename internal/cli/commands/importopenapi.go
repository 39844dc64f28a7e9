package commands

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/cli/openapiimport"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

func init() { register(importOpenAPICommand) }

func importOpenAPICommand() *cobra.Command {
	var (
		options openapiimport.Options
		prices  []string
	)
	cmd := &cobra.Command{
		Use:   "import-openapi FILE|URL",
		Short: "Prints capability blocks for the operations of an OpenAPI document",
		Long: `Reads an OpenAPI 3 or Swagger 2.0 document, in JSON or YAML, and prints one
capability block per operation, ready for "import" inside an agent_commerce block.

Operations that no capability can express are named on standard error. Nothing is
fetched but the URL that you give and the files beside it. No credential is copied.`,
		Example: `  caddy agent-commerce import-openapi openapi.yaml --tag companies --price "0.08 USDC" > capabilities.caddy`,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return importOpenAPI(cmd, args[0], options, prices)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&options.Tags, "tag", nil, "Import the operations with this tag (repeatable)")
	flags.StringArrayVar(&options.Operations, "operation", nil, "Import the operation with this id (repeatable)")
	flags.StringArrayVar(&prices, "price", nil, `Price of every call, such as "0.08 USDC", or "free" (repeatable, once per currency)`)
	flags.StringVar(&options.BasePath, "base-path", "", "Prefix of every route, or / for none (default: the path of the document's first server)")
	return cmd
}

func importOpenAPI(cmd *cobra.Command, file string, options openapiimport.Options, prices []string) error {
	prices, err := priceLines(prices)
	if err != nil {
		return fmt.Errorf("--price: %w", err)
	}
	result, err := openapiimport.File(file, options)
	if err != nil {
		return err
	}
	for _, skipped := range result.Skipped {
		cmd.PrintErrf("skipped %s: %s\n", skipped.Operation, skipped.Text)
	}
	for _, note := range result.Notes {
		cmd.PrintErrf("note on %s: %s\n", note.Operation, note.Text)
	}
	if len(result.Capabilities) == 0 {
		return errors.New("the document has no operation that can be imported")
	}
	if _, err := cmd.OutOrStdout().Write(result.Caddyfile(prices)); err != nil {
		return err
	}

	cmd.PrintErrf("Imported %d, skipped %d.\n", len(result.Capabilities), len(result.Skipped))
	if result.Secured > 0 {
		cmd.PrintErrf("The backend expects a credential for %d of them, and none was imported: give it one with backend_header.\n", result.Secured)
	}
	if len(prices) == 0 {
		cmd.PrintErrln(`No price was set: add a "price" line to each capability, or one to the agent_commerce block.`)
	}
	return nil
}

// priceLines checks prices from the command line, and returns them as a Caddyfile writes them.
func priceLines(texts []string) ([]string, error) {
	if len(texts) == 1 && texts[0] == "free" {
		return texts, nil
	}
	var lines []string
	currencies := map[string]bool{}
	for _, text := range texts {
		words := strings.Fields(text)
		if len(words) != 2 {
			return nil, fmt.Errorf(`%q is not a price: write an amount and a currency in quotes, such as "0.08 USDC", or "free" alone`, text)
		}
		price, err := money.ParsePrice(words[0], words[1])
		if err != nil {
			return nil, err
		}
		if currencies[price.Currency] {
			return nil, fmt.Errorf("two prices in %s: keep one", price.Currency)
		}
		currencies[price.Currency] = true
		lines = append(lines, price.String())
	}
	return lines, nil
}
