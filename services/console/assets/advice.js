// What a transaction's state means, and what to do next, in plain words.
import { afterFailedRefund } from './actions.js';
import { h } from './dom.js';
import { money, providerLink, time } from './format.js';

// retryRule says which retries are served without paying again.
function retryRule({ payment, purchase, keyed, servable }) {
  if (purchase.order) return 'The gateway keeps trying to place the order.';
  if (!servable) return 'A retry cannot be served, since the payment has used all its runs and no result is stored.';
  if (!payment.payer) return 'Only a retry with the same card token is served free. A retry with a new token is not served from this payment, and may be charged again.';
  if (keyed) return 'A retry with the same idempotency key is served without paying again.';
  return 'A retry with the same payment is served without paying again. So is the same request from the same payer, within an hour.';
}

const watched = (t) => t.payableUntil && [' Its proof could still be paid until ', time(t.payableUntil), ', and the gateway watches for that.'];

const byState = {
  open: () => ['busy', 'A call is working on this.', 'There is nothing to do yet.'],
  unknown: () => ['bad', 'It is not known whether this was paid.',
    'The result is withheld, and the buyer is not asked to pay again. Reconcile looks for evidence; if there is none, check with the provider and resolve it.'],
  collecting: () => ['busy', 'The buyer has the result, and the payment is still being collected.',
    'The gateway settles it by itself, and it counts as revenue then. If this lasts, check the facilitator on the Health page, or choose Reconcile.'],
  lost: (t) => ['bad', ['The buyer got the result, and the payment was then refused. ', money(t.payment.amount, t.payment.currency), ' is lost.'],
    ['There is nothing to refund. To risk less, lower the capability’s exposure or the site’s loss_budget, or stop deferring it.', watched(t)]],
  owed: (t) => ['warn', 'The buyer paid and was not served.',
    `${retryRule(t)} Otherwise refund it, or serve the buyer another way and mark it as delivered.`],
  reusable: () => ['busy', 'The backend declined this call after it was paid.',
    'For an hour, the payment can pay for the buyer’s next call. After that it is owed. Choosing Refund ends the reuse at once.'],
  unconfirmed: (t) => ['busy', 'The whole result was sent, and the buyer may have missed it.',
    ['The charge stands, and there is nothing to do unless the buyer asks. ', t.purchase.resultBytes !== undefined && retryRule(t)]],
  refunding: () => ['warn', 'A refund was begun, and its outcome is not known.', 'Reconcile completes it. It is never made twice.'],
  released: (t) => ['plain', 'The buyer was not charged.', ['The call did not succeed, so its payment was never taken. There is nothing to do.', watched(t)]],
  refused: (t) => ['plain', 'The buyer was not charged.', ['The payment was refused, and no result was given. There is nothing to do.', watched(t)]],
  reused: () => ['plain', 'This payment has paid for the buyer’s next call.', 'To give it back, refund the purchase under “Reused by”.'],
  charged_back: (t) => ['bad', ['The buyer’s bank has taken back ', money(t.payment.chargedBack, t.payment.currency), '.'],
    ['Answer the dispute at the provider. If you win it, the gateway records that by itself. ', providerLink(t)]],
  refunded: () => ['plain', 'All of this payment has gone back to the buyer.', 'There is nothing to do.'],
  delivered: () => ['good', 'The buyer paid and was served.', 'There is nothing to do.'],
};

const banner = (tone, headline, next) => h(`p.banner.${tone}`, h('span', h('strong', headline), ' ', next));

export function advice(t) {
  const lastRefundStep = t.timeline.findLast(({ kind }) => kind.startsWith('refund'));
  const refundFailed = ['refund_failed', 'refund_reversed'].includes(lastRefundStep?.kind) && t.payment.status === 'settled';
  const standing = byState[t.state] && banner(...byState[t.state](t));
  if (!refundFailed) return standing;
  return [banner('bad', 'The last refund failed.', afterFailedRefund(t)), t.state !== 'delivered' && standing];
}
