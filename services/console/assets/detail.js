import { mayBeUnserved, refund, resolve } from './actions.js';
import { get, link, post } from './api.js';
import { actionButton, card, empty, h, heading, show } from './dom.js';
import { count, money, sentence, state, time } from './format.js';

const advice = {
  unknown: ['bad', 'It is not known whether this was paid.', 'The result is withheld, and the buyer is not asked to pay again. Reconcile looks for evidence; if there is none, check with the provider and resolve it.'],
  owed: ['warn', 'The buyer paid and was not served.', 'A retry is served without paying again. Otherwise refund it, or record that you delivered it another way.'],
  reusable: ['busy', 'The backend declined this call after it was paid.', 'For an hour, the payment can pay for the buyer’s next call. After that it is owed. Choosing Refund ends the reuse at once.'],
  unconfirmed: ['busy', 'The whole result was sent, and the buyer may have missed it.', 'The charge stands, and a retry gets the stored result without paying again.'],
  refunding: ['warn', 'A refund was begun, and its outcome is not known.', 'Reconcile completes it. It is never made twice.'],
};

const tones = { settled: 'good', succeeded: 'good', executed: 'good', delivered: 'good', unknown: 'bad', failed: 'bad', declined: 'warn', undelivered: 'warn', unconfirmed: 'warn', running: 'busy' };

const fact = (label, status, note) => h(`div.tile.fact.${tones[status] ?? 'plain'}`, h('dt', label), h('dd.figure', sentence(status)), h('dd.quiet', note));

const facts = ({ payment, execution, delivery, backendStatus, durationMs, deliveredAt }) =>
  h('dl.tiles',
    fact('Payment', payment.status, `by ${payment.provider}`),
    fact('Execution', execution.status, [count(execution.runs, 'run'), backendStatus && ` · answered ${backendStatus} in ${durationMs} ms`]),
    fact('Delivery', delivery.status, deliveredAt && time(deliveredAt)));

const timeline = (events) =>
  h('ol.timeline', events.map(({ at, kind, detail, by }) =>
    h(`li.${tones[kind] ?? 'plain'}`,
      h('strong', sentence(kind.replaceAll('_', ' ')), by && ` by ${by}`),
      time(at, { fractionalSecondDigits: 3 }),
      detail && h('p', detail))));

function particulars(t) {
  const { payer, network, externalReference, refundReference, mode, reusableUntil } = t.payment;
  const code = (text) => text && h('code', text);
  const searchFor = (q) => q && h('a', { href: link('/transactions', { q }) }, code(q));
  const transaction = (id) => id && h('a', { href: link(`/transactions/${id}`) }, code(id));
  const provider = /^https?:/.test(t.link) && h('a.outside', { href: t.link, target: '_blank', rel: 'noreferrer' }, `View on ${new URL(t.link).host} ↗`);
  return h('dl.particulars', [
    ['Capability', t.resourceId],
    ['Channel', t.protocol],
    ['Money', sentence(mode)],
    ['Payer', searchFor(payer)],
    ['Network', network],
    ['Reference', externalReference && [code(externalReference), provider]],
    ['Refund', code(refundReference)],
    ['Payable until', t.payableUntil && time(t.payableUntil)],
    ['Credit for', searchFor(t.funds)],
    ['Subject', searchFor(t.subject)],
    ['Continued by', transaction(t.continuedBy)],
    ['Reusable until', reusableUntil && time(reusableUntil)],
    ['Reused from', transaction(t.reusedFrom)],
    ['Reused by', transaction(t.reusedBy)],
    ['Receipt id', code(t.id)],
    ['Request id', code(t.requestId)],
  ].filter(([, value]) => value).map(([name, value]) => [h('dt', name), h('dd', value)]));
}

function actions(t, render) {
  async function reconcile() {
    const finding = await post(`/transactions/${t.id}/reconcile`);
    await render();
    return finding.decided ? `The payment is ${finding.now}.` : `Still not known: ${finding.reason}.`;
  }
  const open = (form) => () => form(t, render);
  return [
    ['unknown', 'refunding'].includes(t.state) && actionButton('button', 'Reconcile', reconcile),
    t.state === 'unknown' && h('button.primary', { onclick: open(resolve) }, 'Resolve'),
    ['refused', 'released'].includes(t.state) && h('button', { onclick: open(resolve) }, 'Resolve'),
    mayBeUnserved(t) && h('button', { onclick: open(resolve) }, 'Mark as delivered'),
    t.payment.status === 'settled' && !['open', 'refunding'].includes(t.state) && h('button', { onclick: open(refund) }, 'Refund'),
  ];
}

export function detail(place, { id, render }) {
  return async () => {
    const back = h('a.back', { href: link('/transactions') }, '← Transactions');
    const t = await get(`/transactions/${encodeURIComponent(id)}`).catch((error) => {
      if (error.status !== 404) throw error;
    });
    if (!t) return show(place, back, card(null, empty('No such transaction', 'This site has none with that id.')));
    const [tone, headline, remedy] = advice[t.state] ?? [];
    show(place,
      back,
      heading([money(t.payment.amount, t.payment.currency), state(t.state)], actions(t, render)),
      tone && h(`p.banner.${tone}`, h('span', h('strong', headline), ' ', remedy)),
      card(null, facts(t)),
      h('div.columns', card('Timeline', timeline(t.timeline)), card('Details', particulars(t))));
  };
}
