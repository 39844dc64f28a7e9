// Shops at examples/store with the official MCP SDK, paying for each tool call through mppx.
// Its calls are order.calls; "$id" in one stands for the id of the last checkout that it saw.
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { evm } from 'mppx/client';
import { McpClient } from 'mppx/mcp/client';
import { privateKeyToAccount } from 'viem/accounts';
import { answer, order } from './order.mjs';

const client = new Client({ name: 'interop', version: '1' });
await client.connect(new StreamableHTTPClientTransport(new URL(order.url)));
const { tools } = await client.listTools();
McpClient.wrap(client, {
  methods: [evm({ account: privateKeyToAccount(order.privateKey), currencies: [evm.assets.baseSepolia.USDC] })],
});

const results = [];
let id;
for (const call of order.calls) {
  const result = await client.callTool(JSON.parse(call.replace('$id', id)));
  id = result.structuredContent?.ucp ? result.structuredContent.id : id;
  results.push({ content: result.structuredContent ?? result.content, reference: result.receipt?.reference });
}
answer({ tools: tools.map((tool) => tool.name), results });
await client.close();
