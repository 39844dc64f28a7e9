// Buys on Solana with an official TypeScript client. order.payer names it: "fetch" (@x402/fetch),
// "mcp" (the same, under the MCP SDK's transport) or "v1" (x402-fetch, for x402 version 1).
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { createKeyPairSignerFromBytes, getBase58Encoder } from '@solana/kit';
import { decodePaymentResponseHeader, wrapFetchWithPayment, x402Client } from '@x402/fetch';
import { ExactSvmScheme } from '@x402/svm/exact/client';
import { answer, order, purchase } from './order.mjs';

async function payingFetch() {
  const signer = await createKeyPairSignerFromBytes(getBase58Encoder().encode(order.privateKey));
  return wrapFetchWithPayment(fetch, new x402Client().register('solana:*', new ExactSvmScheme(signer, { rpcUrl: order.rpc })));
}

const payers = {
  async fetch() {
    await purchase(
      await payingFetch(),
      (response) => decodePaymentResponseHeader(response.headers.get('Payment-Response')).transaction,
    );
  },

  async mcp() {
    const client = new Client({ name: 'interop', version: '1' });
    await client.connect(new StreamableHTTPClientTransport(new URL(order.url), { fetch: await payingFetch() }));
    const result = await client.callTool({ name: order.tool, arguments: JSON.parse(order.body) });
    answer({
      status: result.isError ? 0 : 200,
      body: result.content[0].text,
      reference: result._meta?.['x402/payment-response']?.transaction,
    });
    await client.close();
  },

  async v1() {
    const v1 = await import('x402-fetch');
    const signer = await v1.createSigner('solana-devnet', order.privateKey);
    await purchase(
      v1.wrapFetchWithPayment(fetch, signer, undefined, undefined, { svmConfig: { rpcUrl: order.rpc } }),
      (response) => v1.decodeXPaymentResponse(response.headers.get('X-Payment-Response')).transaction,
    );
  },
};

await payers[order.payer]();
