import { amend, get, here, link } from './api.js';
import { chart, sized } from './chart.js';
import { card, choices, empty, h, heading, show, tile } from './dom.js';
import { amount, count, money, time } from './format.js';
import { transactionTable } from './transactions.js';

const periods = [['24h', '24 hours'], ['7d', '7 days'], ['30d', '30 days'], ['12m', '12 months'], ['all', 'All']];
const fewParts = 6;
const repaidPart = 'credit paid back'; // in no transaction

function breakdown(dimension, parts, every) {
  const top = Math.max(parts[0].revenue.amount, 0) || 1;
  const row = ({ name, revenue, refunded, credit }) =>
    h('li',
      h('a', { href: name === repaidPart ? link('/credit') : link('/transactions', { q: name }) }, name),
      h('span.money', amount(revenue.amount)),
      h('span.meter', sized(h('span'), revenue.amount / top)),
      h('span.quiet', [
        revenue.count > 0 && count(revenue.count, 'payment'),
        credit.count > 0 && `${amount(credit.amount)} from credit`,
        refunded.count > 0 && `${amount(refunded.amount)} refunded`,
      ].filter(Boolean).join(' · ')));
  return card(`By ${dimension}`,
    h('ul.parts', (every ? parts : parts.slice(0, fewParts)).map(row)),
    parts.length > fewParts && h('a.more', { href: amend({ every: every ? '' : dimension }) }, every ? 'Show fewer' : `Show all ${parts.length}`));
}

function takings(report, query) {
  // The busiest currency comes first. Their amounts cannot be compared.
  const currencies = report.currencies.toSorted((a, b) => b.revenue.count - a.revenue.count);
  const one = currencies.find((c) => c.currency === query.currency) ?? currencies[0];
  const { currency, revenue, refunded, credit } = one;
  return [
    h('section.card.takings',
      h('dl.tiles',
        tile('Revenue', money(revenue.amount, currency), `${count(revenue.count, 'payment')}, after refunds`),
        tile('Refunded', money(refunded.amount, currency), count(refunded.count, 'payment')),
        credit.count > 0 && tile('Paid from credit', money(credit.amount, currency), `${count(credit.count, 'call')}, counted when bought`)),
      currencies.length > 1 && choices('Currency', currencies.map((c) => [c.currency, money(c.revenue.amount, c.currency)]), currency, (name) => amend({ currency: name })),
      chart(report, one),
      h('p.legend', h('span.revenue', 'Revenue'), h('span.refunded', 'Refunded'), h('span', `By ${report.span}, in UTC`))),
    h('div.columns', ['capability', 'rail', 'channel'].map((dimension) => breakdown(dimension, one.by[dimension], query.every === dimension))),
  ];
}

function waitingBanner({ items, next }) {
  if (items.length === 0) return null;
  const many = next ? `More than ${items.length} transactions` : count(items.length, 'transaction');
  return h('a.banner.warn', { href: link('/attention') }, h('strong', `${many} ${items.length === 1 ? 'needs' : 'need'} attention`), h('span', 'Review →'));
}

function catchingUp({ countedUntil }) {
  if (!countedUntil || Date.now() - new Date(countedUntil) < 60_000) return null;
  return h('p.banner.busy', h('span', 'Still counting', new Date(countedUntil) > 0 && [': these figures reach as far as ', time(countedUntil)], '.'));
}

export function overview(place) {
  return async (waiting) => {
    const asked = location.hash;
    const { query } = here();
    const period = query.period ?? '30d';
    const [report, latest, attention] = await Promise.all([get('/revenue', { period }), get('/transactions'), waiting]);
    if (asked !== location.hash) return;
    const fresh = latest.items.length === 0;
    show(place,
      heading('Overview', !fresh && choices('Period', periods, period, (name) => amend({ period: name }))),
      waitingBanner(attention),
      catchingUp(report),
      report.currencies.length > 0 ? takings(report, query)
        : card(null, fresh
          ? empty('Waiting for the first sale', 'It appears here as soon as an agent pays. Meanwhile, ', h('a', { href: link('/health') }, 'check that the gateway is ready to sell'), '.')
          : empty('No revenue in this period', 'Choose a longer one to see earlier sales.')),
      !fresh && card('Latest transactions', transactionTable(latest.items.slice(0, 5)), h('a.more', { href: link('/transactions') }, 'All transactions')));
  };
}
