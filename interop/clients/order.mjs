// What every client script shares: its order arrives as JSON on standard input,
// and its answer leaves as JSON on standard output. e2e/interop_test.go is the other end.
import { json } from 'node:stream/consumers';

export const order = await json(process.stdin);

export function answer(value) {
  process.stdout.write(JSON.stringify(value));
}

// purchase posts the order through a paying fetch, and answers with the result
// and the payment's reference, which the client's own code reads from the response.
export async function purchase(payingFetch, reference) {
  const response = await payingFetch(order.url, {
    method: 'POST',
    headers: { 'Content-Type': 'application/json' },
    body: order.body,
  });
  answer({
    status: response.status,
    body: await response.text(),
    reference: response.ok ? reference(response) : '',
  });
}
