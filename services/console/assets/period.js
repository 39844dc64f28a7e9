// The period that a page shows. It is either a name, or the bounds since and until, in the viewer's time zone.
import { amend, here } from './address.js';
import { choices, h } from './dom.js';

export const zone = new Intl.DateTimeFormat().resolvedOptions().timeZone;

const names = [['today', 'Today'], ['7d', '7 days'], ['30d', '30 days'], ['month', 'This month'], ['12m', '12 months'], ['all', 'All']];

// chosen returns the address's period as the parameters of a link or of the API.
export function chosen(byDefault) {
  const { period = byDefault, since, until } = here().query;
  return since || until ? { since, until } : { period };
}

export const inZone = (period) => ({ ...period, tz: zone });

export const anyPeriod = { period: '', since: '', until: '', after: '' };

// A bound is a date, which stands for its first moment, or an instant.
const instantOf = (bound) => new Date(bound.includes('T') ? bound : `${bound}T00:00`);

function dateOf(instant) {
  const pad = (n, digits) => String(n).padStart(digits, '0');
  return `${pad(instant.getFullYear(), 4)}-${pad(instant.getMonth() + 1, 2)}-${pad(instant.getDate(), 2)}`;
}

function dayAfter(date) {
  const day = new Date(`${date}T12:00`);
  day.setDate(day.getDate() + 1);
  return dateOf(day);
}

// The bound until is outside the period, and people name the last day inside it.
const lastMoment = (until) => new Date(instantOf(until) - 1);

const isDayStart = (instant) => dateOf(new Date(instant - 1)) !== dateOf(instant);

export function periodName({ period, since, until }) {
  if (period) return new Map(names).get(period) ?? period;
  const bounds = [since, until].filter(Boolean).map(instantOf);
  if (bounds.some((bound) => Number.isNaN(bound.getTime()))) return 'Not a period';
  const wholeDays = bounds.every(isDayStart);
  const format = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', ...(!wholeDays && { timeStyle: 'short', hourCycle: 'h23' }) });
  if (!until) return `From ${format.format(bounds[0])}`;
  const end = wholeDays ? lastMoment(until) : instantOf(until);
  return since ? format.formatRange(bounds[0], end) : `Up to ${format.format(end)}`;
}

// periodPicker returns the controls, and a function that brings them in line with the address.
// They are made once, so that a refresh does not disturb someone who is typing a date.
export function periodPicker(byDefault) {
  const date = (label) => h('input', { type: 'date', required: true, 'aria-label': label, min: '2020-01-01', max: '2099-12-31' });
  const first = date('First day');
  const last = date('Last day');
  first.addEventListener('input', () => { last.min = first.value; });
  function onsubmit(event) {
    event.preventDefault();
    location.assign(amend({ ...anyPeriod, since: first.value, until: dayAfter(last.value) }));
  }
  const named = h('div');
  let shownFor;

  // The bounds are those that the API has answered with.
  function update({ since, until }) {
    const period = chosen(byDefault);
    if (shownFor === location.hash + until) return;
    shownFor = location.hash + until;
    named.replaceChildren(choices('Period', names, period.period, (name) => amend({ ...anyPeriod, period: name })));
    first.value = Date.parse(since) > 0 ? dateOf(new Date(since)) : '';
    last.value = dateOf(lastMoment(until));
    last.min = first.value || first.min;
  }
  return { node: h('div.period', named, h('form', { onsubmit }, first, h('span.quiet', 'to'), last, h('button', 'Show'))), update };
}
