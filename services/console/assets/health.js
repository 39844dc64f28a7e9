import { post } from './api.js';
import { actionButton, badge, card, empty, h, heading, show } from './dom.js';
import { count, sentence, time } from './format.js';

const tones = { fail: 'bad', warn: 'warn', pass: 'good' };

// The doctor calls the providers, so each site's last report is kept until another is asked for.
const reports = new Map();

function findings({ checks, at }) {
  const having = (result) => checks.filter((check) => check.result === result);
  const [failed, warned, passed] = Object.keys(tones).map(having);
  const [tone, verdict] = failed.length ? ['bad', `${count(failed.length, 'check')} failed`]
    : warned.length ? ['warn', `Ready to sell, with ${count(warned.length, 'warning')}`] : ['good', 'Ready to sell'];
  return [
    h(`p.banner.${tone}`, h('strong', verdict), h('span', 'Checked ', time(at))),
    card(null, h('ul.checks', [...failed, ...warned, ...passed].map(({ name, result, detail, remedy }) =>
      h('li', badge(tones[result], sentence(result)), h('strong', name), h('div', h('p.quiet', detail), remedy && h('p', `→ ${sentence(remedy)}`)))))),
  ];
}

export function health(place, { site }) {
  const results = h('div.stack', card(null, empty('Checking…', 'The doctor asks the gateway, the backend, the payment providers and the journal. It pays nothing.')));
  async function examine() {
    reports.set(site.name, { checks: await post('/doctor'), at: new Date().toISOString() });
    show(results, findings(reports.get(site.name)));
  }
  const again = actionButton('button', 'Check again', examine);
  show(place, heading('Health', again), results);
  if (reports.has(site.name)) show(results, findings(reports.get(site.name)));
  else again.click();
  return () => {};
}
