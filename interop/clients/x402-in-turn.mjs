// Makes calls one after another with @x402/fetch, and answers with the milliseconds that each took.
// If the order names a pack of credit, it buys that first, and the first call's time includes it.
import { ExactEvmScheme } from '@x402/evm/exact/client';
import { wrapFetchWithPayment, x402Client } from '@x402/fetch';
import { privateKeyToAccount } from 'viem/accounts';
import { answer, order } from './order.mjs';

const client = new x402Client().register('eip155:*', new ExactEvmScheme(privateKeyToAccount(order.privateKey)));
const payingFetch = wrapFetchWithPayment(fetch, client);
const headers = { 'Content-Type': 'application/json' };

async function post(url, body) {
  const response = await payingFetch(url, { method: 'POST', headers, body });
  const text = await response.text();
  if (!response.ok) throw new Error(`${url} answered ${response.status}: ${text}`);
  return text;
}

let began = performance.now();
if (order.pack) {
  headers['Agent-Credit'] = JSON.parse(await post(order.pack)).token;
}
const waits = [];
while (waits.length < order.calls) {
  const result = await post(order.url, order.body);
  if (result !== order.result) throw new Error(`wrong answer: ${result}`);
  const ended = performance.now();
  waits.push(ended - began);
  began = ended;
}
answer(waits);
