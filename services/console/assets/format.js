// How values are written. An amount is a decimal string, and stays one.
import { badge, h } from './dom.js';

export const amount = (text) => text.replace(/\d+/, (whole) => BigInt(whole).toLocaleString('en'));

export const money = (text, currency) => h('span.money', amount(text), ' ', h('small', currency));

export const isZero = (text) => /^-?[0.]+$/.test(text);

export const count = (n, noun) => `${n.toLocaleString('en')} ${noun}${n === 1 ? '' : 's'}`;

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const words = (name) => sentence(name.replaceAll('_', ' '));

export const short = (text) => (text.length > 20 ? `${text.slice(0, 8)}…${text.slice(-6)}` : text);

const day = { month: 'short', day: 'numeric' };
const clock = { hour: '2-digit', minute: '2-digit', second: '2-digit', hourCycle: 'h23' };

// time writes an instant in the reader's own zone.
export function time(instant, options = {}) {
  const date = new Date(instant);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : 'numeric';
  return h('time', { datetime: instant, title: instant }, date.toLocaleString(undefined, { year, ...day, ...clock, ...options }));
}

const spans = { hour: { hour: '2-digit', minute: '2-digit', hourCycle: 'h23' }, day, month: { month: 'short', year: 'numeric' } };

export const spanName = (span, start) => new Date(start).toLocaleString(undefined, spans[span]);

const states = {
  delivered: ['good', 'Delivered'],
  open: ['busy', 'In progress'],
  unknown: ['bad', 'Unknown'],
  owed: ['warn', 'Owed'],
  reusable: ['busy', 'Reusable'],
  collecting: ['busy', 'Collecting'],
  lost: ['bad', 'Lost'],
  charged_back: ['bad', 'Charged back'],
  refunding: ['warn', 'Refunding'],
};

const stateOf = (name) => states[name] ?? ['plain', sentence(name)];

export const state = (name) => badge(...stateOf(name));

export const stateName = (name) => stateOf(name)[1];

export const outsideLink = (url) => /^https?:/.test(url) && URL.canParse(url)
  && h('a.outside', { href: url, target: '_blank', rel: 'noreferrer' }, `View on ${new URL(url).host} ↗`);

export const providerLink = (transaction) => outsideLink(transaction.link);
