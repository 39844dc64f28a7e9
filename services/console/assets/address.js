// The address after #, which holds the page, the site, the kind of money and any filters.

export function here() {
  const url = new URL(location.hash.slice(1).replace(/^[/\\]*/, '/'), location.origin);
  return { path: url.pathname, query: Object.fromEntries(url.searchParams) };
}

export function queryOf(parameters) {
  const { site, mode } = here().query;
  const given = Object.entries({ site, mode, ...parameters }).filter(([, value]) => value);
  return given.length > 0 ? `?${new URLSearchParams(given)}` : '';
}

// link is the address of a page of the same site and kind of money.
export const link = (path, parameters) => `#${path}${queryOf(parameters)}`;

// amend is the address of this page with some parameters changed.
export const amend = (parameters) => link(here().path, { ...here().query, ...parameters });

// open is the address of one item's page, which remembers the list that led to it.
export const open = (path) => link(path, { back: here().query.back ?? location.hash.slice(1) });

// listBefore is the address of that list, and the name of its page.
export function listBefore(otherwise) {
  const { back } = here().query;
  const address = back ? `#${back}` : link(otherwise);
  return { address, page: address.match(/^#\/?(\w*)/)[1] };
}
