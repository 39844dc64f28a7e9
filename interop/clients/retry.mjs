// Makes two purchases with the order's client. It times out on the first and aborts the second,
// and tries each again. The test's cue URL answers when it is time for the next step.
import { randomUUID } from 'node:crypto';
import { answer, order } from './order.mjs';

const cue = () => fetch(order.cue);

async function account() {
  const { privateKeyToAccount } = await import('viem/accounts');
  return privateKeyToAccount(order.privateKey);
}

async function x402Wallet() {
  const { x402Client } = await import('@x402/core/client');
  const { ExactEvmScheme } = await import('@x402/evm/exact/client');
  return new x402Client().register('eip155:*', new ExactEvmScheme(await account()));
}

const signalOf = ({ signal, timeout }) => (timeout ? AbortSignal.timeout(timeout) : signal);

function overHTTP(payingFetch) {
  return (input) => async (limit) => {
    const response = await payingFetch(`${order.url}/v1/chat/completions`, {
      method: 'POST',
      headers: { 'Content-Type': 'application/json' },
      body: JSON.stringify(input),
      signal: signalOf(limit),
    });
    if (!response.ok) {
      throw new Error(await response.text());
    }
    return response.json();
  };
}

// Each client turns an input into a function that makes one attempt to buy it.
const clients = {
  async x402() {
    const { wrapFetchWithPayment } = await import('@x402/fetch');
    return overHTTP(wrapFetchWithPayment(fetch, await x402Wallet()));
  },

  async mppx() {
    const { evm, Mppx } = await import('mppx/client');
    const method = evm({ account: await account(), currencies: [evm.assets.baseSepolia.USDC] });
    return overHTTP(Mppx.create({ methods: [method], polyfill: false }).fetch);
  },

  async openai() {
    const { OpenAI } = await import('openai');
    const client = new OpenAI({ baseURL: `${order.url}/v1`, apiKey: order.token, maxRetries: 0 });
    return (input) => (limit) => client.chat.completions.create(input, limit);
  },

  async a2a() {
    const { Message, Task } = await import('@a2a-js/sdk');
    const { ClientFactory } = await import('@a2a-js/sdk/client');
    const client = await new ClientFactory().createFromUrl(order.url);
    const wallet = await x402Wallet();
    const send = async (message, signal) => {
      const request = { message: Message.fromJSON({ messageId: randomUUID(), role: 'ROLE_USER', ...message }) };
      return Task.toJSON(await client.sendMessage(request, { signal }));
    };
    return (input) => async (limit) => {
      const task = await send({ parts: [{ data: { resource: 'chat', input } }] });
      const payload = await wallet.createPaymentPayload(task.status.message.metadata['x402.payment.required']);
      const paid = await send({
        taskId: task.id,
        contextId: task.contextId,
        parts: [{ text: 'Here is the payment.' }],
        metadata: { 'x402.payment.status': 'payment-submitted', 'x402.payment.payload': payload },
      }, signalOf(limit));
      if (!paid.artifacts) {
        throw new Error(JSON.stringify(paid));
      }
      return paid.artifacts[0].parts[0].data;
    };
  },
};

const prepare = await clients[order.client]();
const results = [];
for (const model of ['timed-out', 'aborted']) {
  const attempt = prepare({ model, messages: [] });
  const controller = new AbortController();
  const limit = model === 'timed-out' ? { timeout: order.timeout } : { signal: controller.signal };
  const failure = attempt(limit).then(() => '', String);
  await cue(); // the backend has the call
  controller.abort();
  const error = await failure;
  await cue(); // the gateway has seen the buyer leave
  results.push({ error, result: await attempt({}) });
}
answer(results);
