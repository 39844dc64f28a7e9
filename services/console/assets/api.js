// Calls of the API, and the address after #, which holds the page, the site, the kind of money and any filters.
import { sentence } from './format.js';

export function here() {
  const url = new URL(location.hash.slice(1).replace(/^\/*/, '/'), location.origin);
  return { path: url.pathname, query: Object.fromEntries(url.searchParams) };
}

function queryOf(parameters) {
  const { site, mode } = here().query;
  const query = new URLSearchParams(Object.entries({ site, mode, ...parameters }).filter(([, value]) => value)).toString();
  return query && `?${query}`;
}

// link is the address of a page of the same site and kind of money.
export const link = (path, parameters) => `#${path}${queryOf(parameters)}`;

// amend is the address of this page with some parameters changed.
export const amend = (parameters) => link(here().path, { ...here().query, ...parameters });

// The token lasts as long as the tab. It is never a cookie, so no other site can have it sent.
const tokenKey = 'agent-commerce-token';

export const token = {
  get: () => sessionStorage.getItem(tokenKey),
  set: (value) => sessionStorage.setItem(tokenKey, value),
  forget: () => sessionStorage.removeItem(tokenKey),
};

async function call(path, parameters, options) {
  const headers = { ...options.headers, ...(token.get() && { 'Agent-Console-Token': token.get() }) };
  const response = await fetch(`api${path}${queryOf(parameters)}`, { ...options, headers }).catch(() => {
    throw new Error('The gateway does not answer.');
  });
  if (response.ok) return response.json();
  const { detail = `the gateway answered ${response.status}` } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(`${sentence(detail)}.`), { status: response.status });
}

export const get = (path, parameters) => call(path, parameters, {});

export const post = (path, body = {}) =>
  call(path, {}, { method: 'POST', headers: { 'Content-Type': 'application/json' }, body: JSON.stringify(body) });
