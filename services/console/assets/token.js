// The console's token. It is never a cookie, so no other site can have it sent.
import { h } from './dom.js';

const access = await fetch('access').then((response) => response.json()).catch(() => ({}));

export const servedByCommand = access.servedBy === 'command';

// The command has its origin to itself, and its token ends with it, so all tabs may share that token.
// A site's other pages could read what tabs share, so there it stays with the tab.
const storage = servedByCommand ? localStorage : sessionStorage;
const key = 'agent-commerce-token';

export const token = {
  get: () => storage.getItem(key),
  set: (value) => storage.setItem(key, value),
  forget: () => storage.removeItem(key),
};

// A browser copies a tab's storage to a tab that a script opens, and not to one that it opens itself.
function openInNewTab(event) {
  const wantsTab = event.button === 1 || (event.button === 0 && (event.ctrlKey || event.metaKey || event.shiftKey));
  const anchor = event.target.closest('a[href^="#"]');
  if (!wantsTab || !anchor || !sessionStorage.getItem(key)) return;
  event.preventDefault();
  window.open(anchor.href);
}

addEventListener('click', openInNewTab);
addEventListener('auxclick', openInNewTab);

const whereToFindIt = () => (servedByCommand
  ? ['Paste the address that ', h('code', 'caddy agent-commerce console'), ' printed in its terminal. Each run prints a new one.']
  : ['It is the ', h('code', 'token'), ' in the site’s ', h('code', 'console'), ' block, in the Caddyfile or the environment variable named there.']);

export function signInForm(refused, signedIn) {
  const field = h('input', { type: 'password', autocomplete: 'current-password', required: true, pattern: '[ -~]+', 'aria-describedby': 'hint' });
  function onsubmit(event) {
    event.preventDefault();
    token.set(field.value.trim().replace(/^http\S*#token=/, ''));
    signedIn();
  }
  return h('form.card.sign-in', { onsubmit },
    h('h1', 'Sign in'),
    h('label', 'Console token', field),
    h('p.quiet', { id: 'hint' }, whereToFindIt()),
    refused && h('p.error', { role: 'alert' }, 'That token was not accepted.'),
    h('button.primary', 'Open the console'));
}
