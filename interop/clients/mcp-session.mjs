// Keeps a session open with the official TypeScript MCP SDK, and does as it is told. Each line
// of its input is a command, and each line of its output is something that has happened.
import { createInterface } from 'node:readline';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { ElicitRequestSchema, LoggingMessageNotificationSchema } from '@modelcontextprotocol/sdk/types.js';
import { ExactEvmScheme } from '@x402/evm/exact/client';
import { wrapFetchWithPayment, x402Client } from '@x402/fetch';
import { evm } from 'mppx/client';
import { McpClient } from 'mppx/mcp/client';
import { privateKeyToAccount } from 'viem/accounts';

const report = (event, text = '') => console.log(JSON.stringify({ event, text }));

let client;
let lastCall;
// Cancellations wait for this, as they would on a slow link.
let link = Promise.withResolvers();
link.resolve();

// network is the way to the gateway. Cancellations go to another node, if there is one.
function network(otherNode) {
  return async (input, init) => {
    const request = new Request(input, init);
    const body = await request.clone().text();
    if (!body.includes('"notifications/cancelled"')) return fetch(request);
    await link.promise;
    const response = await fetch(otherNode || request.url, { method: 'POST', headers: request.headers, body });
    report('cancelled');
    return response;
  };
}

const commands = {
  // payer is "x402" (@x402/fetch under the transport), "mppx" (its MCP wrapper) or "credit".
  async connect({ url, otherNode, payer, privateKey, token }) {
    await client?.close();
    const account = privateKeyToAccount(privateKey);
    const options = { fetch: network(otherNode) };
    if (payer === 'x402') {
      const wallet = new x402Client().register('eip155:*', new ExactEvmScheme(account));
      options.fetch = wrapFetchWithPayment(options.fetch, wallet);
    }
    if (payer === 'credit') options.requestInit = { headers: { Authorization: `Bearer ${token}` } };

    client = new Client({ name: 'interop', version: '1' }, { capabilities: { elicitation: {} } });
    client.setNotificationHandler(LoggingMessageNotificationSchema, ({ params }) => report('log', params.data));
    client.setRequestHandler(ElicitRequestSchema, ({ params }) => {
      report('asked', params.message);
      return { action: 'decline' };
    });
    await client.connect(new StreamableHTTPClientTransport(new URL(url), options));
    if (payer === 'mppx') {
      McpClient.wrap(client, { methods: [evm({ account, currencies: [evm.assets.baseSepolia.USDC] })] });
    }
    await client.listTools(); // which makes the SDK check results against output schemas
    report('connected');
  },

  call({ tool, timeout, progress }) {
    lastCall = new AbortController();
    const options = { signal: lastCall.signal, timeout: timeout || 300_000 };
    if (progress) options.onprogress = (p) => report('progress', `${p.progress} ${p.message ?? ''}`.trim());
    client.callTool({ name: tool, arguments: {} }, undefined, options).then(
      (result) => report(result.isError ? 'failed' : 'result', result.content.at(-1).text),
      (error) => report('thrown', error.message),
    );
  },

  abort: () => lastCall.abort(),
  stallCancellations: () => void (link = Promise.withResolvers()),
  passCancellations: () => link.resolve(),
};

for await (const line of createInterface({ input: process.stdin })) {
  const command = JSON.parse(line);
  await commands[command.do](command);
}
process.exit();
