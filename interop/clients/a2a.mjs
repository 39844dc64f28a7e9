// Talks to an agent with @a2a-js/sdk, in the order's version and binding. Without a task it asks for
// one; with a task it pays by the x402 extension, signing with the official x402 client.
import { randomUUID } from 'node:crypto';
import { Message, Task } from '@a2a-js/sdk';
import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory, RestTransportFactory } from '@a2a-js/sdk/client';
import { parseLegacyAgentCard } from '@a2a-js/sdk/compat/v0_3/client';
import { x402Client } from '@x402/core/client';
import { ExactEvmScheme } from '@x402/evm/exact/client';
import { privateKeyToAccount } from 'viem/accounts';
import { answer, order } from './order.mjs';

const legacyCompat = { enabled: order.version === '0.3' };
let card = await new DefaultAgentCardResolver().resolve(order.url);
if (legacyCompat.enabled) {
  // A 0.3 client knows only that version's members of the card.
  const { supportedInterfaces, ...legacy } = card;
  card = parseLegacyAgentCard(legacy);
}
const Transport = order.binding === 'JSONRPC' ? JsonRpcTransportFactory : RestTransportFactory;
const client = await new ClientFactory({ transports: [new Transport({ legacyCompat })] }).createFromAgentCard(card);
const send = (message) => client.sendMessage({ message: Message.fromJSON({ messageId: randomUUID(), role: 'ROLE_USER', ...message }) });

let task;
if (order.task) {
  const wallet = new x402Client().register('eip155:*', new ExactEvmScheme(privateKeyToAccount(order.privateKey)));
  const payload = await wallet.createPaymentPayload(order.task.status.message.metadata['x402.payment.required']);
  task = await send({
    taskId: order.task.id,
    contextId: order.task.contextId,
    parts: [{ text: 'Here is the payment.' }],
    metadata: { 'x402.payment.status': 'payment-submitted', 'x402.payment.payload': payload },
  });
} else {
  task = await send({ parts: [{ data: { resource: card.skills[0].id, input: order.input } }] });
}
const fetched = await client.getTask({ id: task.id });
answer({ version: client.protocolVersion, task: Task.toJSON(task), fetched: Task.toJSON(fetched) });
