package commands

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/operator"
)

func init() {
	register(resolveCommand)
	register(refundCommand)
}

func resolveCommand() *cobra.Command {
	var as operator.Resolution
	cmd := onTransaction(&cobra.Command{
		Use:   "resolve ID --status settled|refused|delivered --reason TEXT",
		Short: "Records what evidence cannot decide",
		Long: `Records that an unknown payment is settled or refused, or that an owed or unconfirmed
purchase has been delivered after all. The journal keeps who said so, and why.

It refuses whatever the chain or Stripe contradicts, "settled" for a payment that
they answer about and do not show, and "refused" while the proof can still be paid.
To take back "settled", use "correct".`,
	}, "The payment's transaction hash or PaymentIntent", func(s *session, p *pipeline.Pipeline, a operator.Action) (*journal.Transaction, error) {
		if as == "" {
			return nil, errors.New("say what you found with --status settled, refused or delivered")
		}
		return operator.Resolve(s.ctx, p, as, a)
	})
	cmd.Flags().Var(oneOf(&as, operator.Settled, operator.Refused, operator.Delivered), "status", "What you found")
	return cmd
}

func refundCommand() *cobra.Command {
	var amount positiveAmount
	cmd := onTransaction(&cobra.Command{
		Use:   "refund ID [--amount AMOUNT]",
		Short: "Refunds a payment or a part of it, or records a refund that you have sent",
		Long: `Refunds a card payment through Stripe, or a spend of credit to its balance.

The gateway holds no wallet key. For a payment on a chain, run this first without
--reference: it says what to send, and stops the payment from paying for another
call. Then send that amount back yourself, and give that transfer's hash with
--reference: it is checked on the chain, then recorded.`,
	}, "The hash of your transfer back to the payer", func(s *session, p *pipeline.Pipeline, a operator.Action) (*journal.Transaction, error) {
		a.Amount = amount.Amount
		return operator.Refund(s.ctx, p, a)
	})
	cmd.Flags().Var(&amount, "amount", "How much, in the payment's currency (default: all that is left)")
	return cmd
}

// positiveAmount is a flag that refuses zero, which a refund would take for the whole payment.
type positiveAmount struct{ money.Amount }

func (*positiveAmount) String() string { return "" }

func (*positiveAmount) Type() string { return "amount" }

func (a *positiveAmount) Set(text string) (err error) {
	a.Amount, err = money.ParseAmount(text)
	if err == nil && a.Amount == 0 {
		return errors.New("it must be above zero")
	}
	return err
}

// onTransaction makes cmd act on the transaction that its argument names, and print the outcome.
func onTransaction(cmd *cobra.Command, referenceUsage string, act func(*session, *pipeline.Pipeline, operator.Action) (*journal.Transaction, error)) *cobra.Command {
	var action operator.Action
	cmd.Args = cobra.ExactArgs(1)
	cmd.Flags().StringVar(&action.Reason, "reason", "", "Why, for the journal")
	cmd.Flags().StringVar(&action.Reference, "reference", "", referenceUsage)
	cmd.Flags().StringVar(&action.By, "by", "", "Who, for the journal (default: the user running this)")
	return onSites(cmd, func(s *session, args []string) error {
		site, tx, err := s.find(args[0])
		if err != nil {
			return err
		}
		if action.ID = tx.ID; action.By == "" {
			action.By = operatorName()
		}
		if tx, err = act(s, site.Pipeline, action); err != nil {
			return err
		}
		return printTransaction(s, site, tx)
	})
}
