// Buys with mppx on Anvil's Tempo mode, over HTTP and MCP, with each kind of key.
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { Receipt } from 'mppx';
import { Mppx, tempo } from 'mppx/client';
import { McpClient } from 'mppx/mcp/client';
import { createClient, http } from 'viem';
import { generatePrivateKey } from 'viem/accounts';
import { waitForTransactionReceipt } from 'viem/actions';
import { tempoModerato } from 'viem/chains';
import { Account, Actions, Addresses, KeyAuthorizationManager, P256, WebCryptoP256 } from 'viem/tempo';
import { answer, order } from './order.mjs';

// Anvil's newest fork is older than viem assumes, and refuses an expiring transaction whose nonce is not 0.
const [prepare, phases] = tempoModerato.prepareTransactionRequest;
const withNonceZero = (request) => (request.nonceKey === 'expiring' ? { ...request, nonce: 0 } : request);
const chain = {
  ...tempoModerato,
  prepareTransactionRequest: [(request, options) => prepare(withNonceZero(request), options), phases],
};
const node = (account) => createClient({ account, chain, transport: http(order.rpc), pollingInterval: 100 });
const mined = async (sending) => waitForTransactionReceipt(node(), { hash: await sending });

const root = Account.fromSecp256k1(order.privateKey);

async function funded(account) {
  await mined(Actions.token.transfer(node(root), { token: Addresses.pathUsd, to: account.address, amount: 5_000_000n }));
  return account;
}

const inAnHour = Math.floor(Date.now() / 1000) + 3600;

async function authorized(accessKey) {
  await mined(Actions.accessKey.authorize(node(root), { accessKey, expiry: inAnHour }));
  return accessKey;
}

// Such a key's first payment carries its authorization.
async function newAccessKey() {
  const keyAuthorizationManager = KeyAuthorizationManager.memory();
  const key = Account.fromP256(P256.randomPrivateKey(), { access: root, keyAuthorizationManager });
  await keyAuthorizationManager.set(
    { address: root.address, accessKey: key.accessKeyAddress, chainId: chain.id },
    await root.signKeyAuthorization(key, { chainId: BigInt(chain.id), expiry: inAnHour }),
  );
  return key;
}

const accounts = {
  secp256k1: root,
  'P-256': await funded(Account.fromP256(P256.randomPrivateKey())),
  'Web Crypto': await funded(Account.fromWebCryptoP256(await WebCryptoP256.createKeyPair())),
  'P-256 access key': await authorized(Account.fromP256(P256.randomPrivateKey(), { access: root })),
  'secp256k1 access key': await authorized(Account.fromSecp256k1(generatePrivateKey(), { access: root })),
  'new access key': await newAccessKey(),
  'unauthorized access key': Account.fromP256(P256.randomPrivateKey(), { access: root }),
};
const methods = (account) => [tempo({ account, getClient: () => node() })];

async function overHTTP(account) {
  const response = await Mppx.create({ methods: methods(account), polyfill: false }).fetch(order.url, {
    method: 'POST',
    headers: { 'Content-Type': 'application/json' },
    body: order.body,
  });
  const reference = response.ok ? Receipt.fromResponse(response).reference : '';
  return { status: response.status, body: await response.text(), reference, payer: account.address };
}

async function overMCP(account) {
  const client = new Client({ name: 'interop', version: '1' });
  await client.connect(new StreamableHTTPClientTransport(new URL('/mcp', order.url)));
  McpClient.wrap(client, { methods: methods(account) });
  const result = await client.callTool({ name: 'company_verify', arguments: JSON.parse(order.body) });
  await client.close();
  const status = result.isError ? 0 : 200;
  return { status, body: result.content[0].text, reference: result.receipt?.reference, payer: account.address };
}

const purchases = {};
for (const [name, account] of Object.entries(accounts)) {
  purchases[name] = await overHTTP(account);
}
purchases['secp256k1 over MCP'] = await overMCP(root);
purchases['access key over MCP'] = await overMCP(accounts['P-256 access key']);
answer(purchases);
