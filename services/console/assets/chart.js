// Revenue over time. This is the only place where an amount becomes a float, to find a bar's height.
import { link } from './address.js';
import { h } from './dom.js';
import { count, money, spanName } from './format.js';

// ceiling returns a round number, at or above a value, that halves neatly.
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((step) => step * power >= value);
}

// sized sets a share from 0 to 1 for the style sheet, by the one way that the page's policy allows.
export function sized(node, share) {
  node.style.setProperty('--share', Math.max(share, 0).toFixed(4));
  return node;
}

const nothing = { count: 0, amount: '0.00' };

// The arrow keys move between bars, so that the chart is one stop for Tab.
function onkeydown({ key, target }) {
  ({ ArrowLeft: target.previousElementSibling, ArrowRight: target.nextElementSibling })[key]?.focus();
}

export function chart({ span, starts, since, until }, { currency, series }) {
  const byStart = new Map(series.map((period) => [Date.parse(period.start), period]));
  const periods = starts.map((start) => ({ revenue: nothing, refunded: nothing, ...byStart.get(Date.parse(start)), start }));
  const top = ceiling(Math.max(...periods.map((p) => Math.max(p.revenue.amount, 0) + Math.max(p.refunded.amount, 0))) || 1);
  const labelEvery = Math.ceil(periods.length / 7);
  const last = periods.length - 1;
  // Hours are labelled from midnight, and longer spans back from the present one.
  const labelled = (i) => (span === 'hour' ? i : last - i) % labelEvery === 0;

  const bar = ({ start, revenue, refunded }, i) =>
    h(`a.${i > last / 2 ? 'late' : 'early'}`,
      { href: link('/transactions', { since: i === 0 ? since : start, until: starts[i + 1] ?? until }), tabindex: i === last ? 0 : -1 },
      refunded.amount > 0 && sized(h('span.refunded'), refunded.amount / top),
      revenue.amount > 0 && sized(h('span.revenue'), revenue.amount / top),
      labelled(i) && h('span.label', { 'aria-hidden': 'true' }, spanName(span, start)),
      h('div.tip',
        h('span.quiet', spanName(span, start)),
        h('strong', money(revenue.amount, currency)),
        count(revenue.count, 'payment'),
        refunded.count > 0 && h('span', money(refunded.amount, currency), ' refunded')));

  const axis = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
  return h('div.chart',
    h('div.axis', { 'aria-hidden': 'true' }, [top, top / 2, 0].map((value) => h('span', axis.format(value)))),
    h('nav.bars', { 'aria-label': `Revenue in ${currency} by ${span}`, onkeydown }, periods.map(bar)));
}
