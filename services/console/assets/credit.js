import { get, here, link } from './api.js';
import { badge, card, empty, h, heading, show, table, tile } from './dom.js';
import { amount, count, isZero, money } from './format.js';
import { listing } from './transactions.js';

const liability = ({ currency, balances, unspent, revoked, granted, repaid }) =>
  tile('Unspent credit', money(unspent, currency), [
    count(balances, 'balance'),
    Object.entries({ revoked, granted, 'paid back': repaid }).map(([name, sum]) => !isZero(sum) && ` · ${amount(sum)} ${name}`),
  ]);

function standing(b) {
  if (b.revoked) return badge('bad', 'Revoked');
  return isZero(b.amount) ? badge('plain', 'Used up') : badge('good', 'Active');
}

const balanceTable = (items) =>
  table('balances', [
    ['Balance', 'name', (b) => h('a.row', { href: link('/transactions', { q: b.id, mode: b.mode }) }, h('code', b.id))],
    ['State', 'state', standing],
    ['Money', 'when', (b) => `${b.mode} money`],
    ['Remaining', 'amount', (b) => money(b.amount, b.currency)],
  ], items);

export function credit(place, { mode }) {
  return async () => {
    const [page, all] = await Promise.all([get('/balances', { after: here().query.after }), get('/liabilities')]);
    const liabilities = all.filter((l) => l.mode === mode);
    show(place,
      heading('Credit'),
      h('p.quiet', 'Credit counts as revenue when it is bought. Until it is spent, it is service that you still owe.'),
      liabilities.length > 0 && card(null, h('dl.tiles', liabilities.map(liability))),
      listing(page, balanceTable, empty('No balances', 'With ', h('code', 'rail credit'), ', a buyer pays once and spends it over many calls.')));
  };
}
