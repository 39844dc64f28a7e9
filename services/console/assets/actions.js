// The forms that change a transaction.
import { post } from './api.js';
import { h, toast } from './dom.js';
import { money, sentence } from './format.js';

const nameKey = 'agent-commerce-operator';

const field = (label, attributes) => h('label', label, h('input', { autocomplete: 'off', ...attributes }));

const option = (value, title, meaning) =>
  h('label.option', h('input', { type: 'radio', name: 'status', value, required: true }), h('span', h('strong', title), h('span.quiet', meaning)));

// ask opens a form, and sends it until the gateway accepts it or the operator gives up.
function ask({ title, path, submit, fields }, render) {
  const error = h('p.error', { role: 'alert' });
  const confirm = h('button.primary', submit);
  async function onsubmit(event) {
    event.preventDefault();
    if (confirm.ariaBusy) return;
    confirm.ariaBusy = 'true';
    const order = Object.fromEntries(new FormData(event.target));
    localStorage.setItem(nameKey, order.by);
    try {
      const { payment } = await post(path, order);
      dialog.close();
      toast(`Recorded. The payment is ${payment.status}.`);
    } catch (refusal) {
      if (dialog.open) error.textContent = refusal.message;
      else toast(refusal.message);
    }
    confirm.ariaBusy = null;
    render();
  }
  const dialog = h('dialog', { 'aria-labelledby': 'question', onclose: () => dialog.remove() },
    h('form', { onsubmit },
      h('h2', { id: 'question' }, title),
      fields,
      field('Reason', { name: 'reason', required: true, maxlength: 1000 }),
      field('Your name', { name: 'by', required: true, maxlength: 100, value: localStorage.getItem(nameKey) }),
      h('p.quiet', 'The journal keeps both for good.'),
      error,
      h('div.controls', h('button', { type: 'button', onclick: () => dialog.close() }, 'Cancel'), confirm)));
  document.body.append(dialog);
  dialog.showModal();
}

export const mayBeUnserved = (t) => ['owed', 'reusable', 'unconfirmed'].includes(t.state);

export function resolve(t, render) {
  const path = `/transactions/${t.id}/resolve`;
  if (mayBeUnserved(t)) {
    return ask({
      title: 'Mark as delivered', path, submit: 'Record',
      fields: [h('p', 'The buyer has the result, or has been served some other way, and is owed nothing.'), h('input', { type: 'hidden', name: 'status', value: 'delivered' })],
    }, render);
  }
  ask({
    title: 'Resolve this payment', path, submit: 'Record',
    fields: [
      h('fieldset', h('legend', 'What did you find?'),
        option('settled', 'It was paid', 'The money arrived. The buyer’s retry gets the result.'),
        option('refused', 'It was not paid', 'The money never moved, and no longer can.')),
      field('Transaction hash or PaymentIntent (optional)', { name: 'reference' }),
    ],
  }, render);
}

export async function refund(t, render) {
  if (t.unrefundable) return toast(`${sentence(t.unrefundable)}.`); // before anyone sends a transfer
  if (t.refundByTransfer) {
    // Until this succeeds, the payment could pay for another call while the transfer is on its way.
    try {
      await post(`/transactions/${t.id}/prepare-refund`, { by: localStorage.getItem(nameKey) ?? '' });
    } catch (refusal) {
      return toast(refusal.message);
    } finally {
      render();
    }
  }
  const { amount, currency, payer, network, mode } = t.payment;
  const sum = h('strong', money(amount, currency), mode === 'test' && ' of test money');
  ask({
    title: 'Refund this payment', path: `/transactions/${t.id}/refund`, submit: t.refundByTransfer ? 'Check and record' : 'Refund',
    fields: t.refundByTransfer
      ? [
        h('p', 'The gateway holds no wallet key. Send ', sum, ' to ', h('code', payer), ` on ${network} yourself, then name that transfer.`),
        field('Your transfer’s hash', { name: 'reference', required: true }),
      ]
      : h('p', 'This gives ', sum, ' back to the buyer, and cannot be undone.'),
  }, render);
}
