import { amend, here } from './address.js';
import { card, h } from './dom.js';

// listing shows a page of a list, with links to the newest and the next.
export function listing(page, tabulate, otherwise, title) {
  const { after } = here().query;
  return card(title,
    page.items.length > 0 ? tabulate(page.items) : otherwise,
    (after || page.next) && h('nav.pager', { 'aria-label': 'More' },
      after && h('a', { href: amend({ after: '' }), onclick: () => scrollTo(0, 0) }, '← Newest'),
      page.next && h('a.older', { href: amend({ after: page.next }), onclick: () => scrollTo(0, 0) }, 'Older →')));
}
