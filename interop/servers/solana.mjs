// Serves LiteSVM at /rpc and the official TypeScript facilitator at /facilitator, on a loopback port that it prints.
// The SDK holds all the payment logic, and leaves the HTTP routes to its host.
import { generateKeyPairSigner } from '@solana/kit';
import { x402Facilitator } from '@x402/core/facilitator';
import { toFacilitatorSvmSigner } from '@x402/svm';
import { ExactSvmScheme } from '@x402/svm/exact/facilitator';
import express from 'express';
import { once } from 'node:events';
import { methods } from './litesvm.mjs';

const devnet = 'solana:EtWTRABZaYq6iMfeYKouRu166VU2xqa1';

const app = express().use(express.json());
const server = app.listen(0, '127.0.0.1');
await once(server, 'listening');
const url = `http://127.0.0.1:${server.address().port}`;

app.post('/rpc', async (request, response) => {
  const { id, method, params } = request.body;
  try {
    response.json({ jsonrpc: '2.0', id, result: await methods[method](...(params ?? [])) });
  } catch (failure) {
    response.json({ jsonrpc: '2.0', id, error: { code: -32002, message: `${method}: ${failure.message}` } });
  }
});

const feePayer = await generateKeyPairSigner();
methods.requestAirdrop(feePayer.address);
const signer = toFacilitatorSvmSigner(feePayer, { defaultRpcUrl: `${url}/rpc` });
const facilitator = new x402Facilitator().register(devnet, new ExactSvmScheme(signer));

app.get('/facilitator/supported', (_, response) => response.json(facilitator.getSupported()));
for (const step of ['verify', 'settle']) {
  app.post(`/facilitator/${step}`, async ({ body }, response) => {
    try {
      response.json(await facilitator[step](body.paymentPayload, body.paymentRequirements));
    } catch (failure) {
      response.status(500).json({ error: failure.message });
    }
  });
}

console.log(url);
process.stdin.on('close', () => process.exit()).resume();
