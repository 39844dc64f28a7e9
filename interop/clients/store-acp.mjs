// Orders from examples/store over ACP. The protocol has no client library, so this is Node's own fetch.
import { randomUUID } from 'node:crypto';
import { answer, order } from './order.mjs';

const discovery = await (await fetch(`${order.url}/.well-known/acp.json`)).json();
const sessions = [];
async function post(path, body) {
  const response = await fetch(`${discovery.api_base_url}/checkout_sessions${path}`, {
    method: 'POST',
    headers: {
      Authorization: `Bearer ${order.token}`,
      'API-Version': discovery.protocol.version,
      'Idempotency-Key': randomUUID(),
      'Content-Type': 'application/json',
    },
    body: JSON.stringify(body),
  });
  sessions.push(await response.json());
  return sessions.at(-1);
}

const { id, capabilities, fulfillment_options: options, line_items: lines } = await post('', JSON.parse(order.body));
await post(`/${id}`, {
  selected_fulfillment_options: [{ type: options[1].type, option_id: options[1].id, item_ids: lines.map((line) => line.id) }],
});
await post(`/${id}/complete`, {
  payment_data: {
    handler_id: capabilities.payment.handlers[0].id,
    instrument: { type: 'card', credential: { type: 'spt', token: order.cardToken } },
  },
});
answer(sessions);
