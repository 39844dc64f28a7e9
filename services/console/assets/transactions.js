import { amend, get, here, link, post } from './api.js';
import { actionButton, card, empty, h, heading, show, table } from './dom.js';
import { count, money, short, state, time } from './format.js';

const states = [
  ['', 'Any state'], ['settled', 'Settled'], ['unresolved', 'Unresolved'], ['owed', 'Owed'], ['unconfirmed', 'Unconfirmed'],
  ['open', 'In progress'], ['refunded', 'Refunded'], ['reused', 'Reused'], ['refused', 'Refused'], ['released', 'Released'],
];

export const transactionTable = (items) =>
  table('transactions', [
    ['Capability', 'name', (t) => h('a.row', { href: link(`/transactions/${t.id}`) }, t.resourceId)],
    ['State', 'state', (t) => state(t.state)],
    ['Payer', 'payer', (t) => h('code', { title: t.payment.payer }, short(t.payment.payer ?? '—'))],
    ['Rail and channel', 'via', (t) => `${t.payment.provider} · ${t.protocol}`],
    ['Time', 'when', (t) => time(t.createdAt)],
    ['Amount', 'amount', (t) => money(t.payment.amount, t.payment.currency)],
  ], items);

// listing shows a page of a list, with links to the newest and the next.
export function listing(page, tabulate, otherwise) {
  const { after } = here().query;
  return card(null,
    page.items.length > 0 ? tabulate(page.items) : otherwise,
    (after || page.next) && h('nav.pager', { 'aria-label': 'More' },
      after && h('a', { href: amend({ after: '' }), onclick: () => scrollTo(0, 0) }, '← Newest'),
      page.next && h('a.older', { href: amend({ after: page.next }), onclick: () => scrollTo(0, 0) }, 'Older →')));
}

export function transactions(place, { site, render }) {
  let typing;
  function filter(event) {
    event?.preventDefault();
    clearTimeout(typing);
    if (!place.isConnected) return;
    history.replaceState(null, '', amend({ q: text.value.trim(), state: choice.value, after: '' }));
    render();
  }
  const text = h('input', {
    type: 'search', list: 'capabilities', 'aria-label': 'Search', spellcheck: 'false', autocapitalize: 'off',
    placeholder: 'Payer, receipt id, reference…',
    oninput() {
      clearTimeout(typing);
      typing = setTimeout(filter, 250);
    },
  });
  const choice = h('select', { 'aria-label': 'State', onchange: filter }, states.map(([value, name]) => h('option', { value }, name)));
  const results = h('div');
  show(place,
    heading('Transactions', h('span.live', 'Live')),
    h('form.filters', { role: 'search', onsubmit: filter }, text, choice, h('datalist', { id: 'capabilities' }, site.capabilities.map((id) => h('option', id)))),
    results);

  return async () => {
    const asked = location.hash;
    const { q = '', state = '', after } = here().query;
    if (document.activeElement !== text) text.value = q;
    choice.value = state;
    const page = await get('/transactions', { q, state, after });
    if (asked !== location.hash) return;
    show(results, listing(page, transactionTable, q || state
      ? empty('Nothing matches', 'A search takes a whole payer, receipt id, request id, reference, capability, rail or channel.')
      : empty('No transactions yet', 'Each paid call appears here as it happens.')));
  };
}

export function attention(place, { render }) {
  const results = h('div');
  async function reconcile() {
    const { checked, changed, attention } = await post('/reconcile');
    await render();
    return `Looked at ${count(checked, 'transaction')}: ${changed} decided, ${attention} still unresolved.`;
  }
  show(place,
    heading('Needs attention', actionButton('button', 'Reconcile now', reconcile)),
    h('p.quiet', 'An unknown payment may or may not have been made: the gateway keeps looking for evidence. An owed purchase was paid for and not delivered.'),
    results);

  return async (waiting) => {
    const { after } = here().query;
    const page = await (after ? get('/transactions', { state: 'attention', after }) : waiting);
    show(results, listing(page, transactionTable, empty('Nothing needs attention', 'Every payment is accounted for, and every buyer who paid has been served.')));
  };
}
