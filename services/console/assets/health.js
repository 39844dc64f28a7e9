import { link } from './address.js';
import { post } from './api.js';
import { actionButton, badge, card, empty, h, heading, show } from './dom.js';
import { count, sentence, time } from './format.js';

const tones = { fail: 'bad', warn: 'warn', pass: 'good' };

// The doctor words these checks for the command line. Here each has a page instead.
const pages = {
  unresolved: ['Reconcile or resolve them', '/attention'],
  owed: ['Serve or refund these buyers', '/transactions', { state: 'owed' }],
  unconfirmed: ['See them', '/transactions', { state: 'unconfirmed' }],
};

function explanation({ name, detail, remedy }) {
  const [counted] = detail.match(/^\d+ transactions?[^:]*/) ?? [];
  if (counted && Object.hasOwn(pages, name)) {
    const [text, path, filter] = pages[name];
    return [h('p.quiet', counted), h('a', { href: link(path, filter) }, `${text} →`)];
  }
  return [h('p.quiet', detail), remedy && h('p', `→ ${sentence(remedy.replace('run doctor again', 'check again'))}`)];
}

function verdict(failed, warned) {
  if (failed.length > 0) return ['bad', `${count(failed.length, 'check')} failed`];
  if (warned.length > 0) return ['warn', `Ready to sell, with ${count(warned.length, 'warning')}`];
  return ['good', 'Ready to sell'];
}

function findings(checks) {
  const having = (result) => checks.filter((check) => check.result === result);
  const [failed, warned, passed] = Object.keys(tones).map(having);
  const [tone, text] = verdict(failed, warned);
  return [
    h(`p.banner.${tone}`, h('strong', text), h('span', 'Checked ', time(new Date().toISOString()))),
    card(null, h('ul.checks', [...failed, ...warned, ...passed].map((check) =>
      h('li', badge(tones[check.result], sentence(check.result)), h('strong', check.name), h('div', explanation(check)))))),
  ];
}

// The doctor calls the providers, so it runs when the page is opened, and not at each refresh.
export function health(place) {
  const results = h('div.stack');
  async function examine() {
    show(results, card(null, empty('Checking…', 'The doctor asks the gateway, the backend, the payment providers and the journal. It pays nothing.')));
    show(results, await post('/doctor').then(findings, (error) => card(null, empty('The checks could not be run', error.message))));
  }
  const again = actionButton('button', 'Check again', examine);
  show(place, heading('Health', again), results);
  again.click();
  return () => {};
}
