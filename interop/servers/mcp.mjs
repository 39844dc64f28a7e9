// A merchant's MCP server that knows nothing of payment, written with the official TypeScript SDK:
// with sessions, and answering in events. It prints its address, and serves until its input closes.
import { randomUUID } from 'node:crypto';
import { createServer } from 'node:http';
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import { z } from 'zod';

const sessions = new Map();
let runs = 0;

async function openSession() {
  const server = new McpServer({ name: 'merchant', version: '1' });
  server.registerTool(
    'company_verify',
    { description: 'Checks a company.', inputSchema: { company_id: z.string() }, outputSchema: { run: z.number() } },
    async ({ company_id }) => {
      if (company_id !== 'acme') throw new Error('no such company');
      const structuredContent = { run: ++runs };
      return { structuredContent, content: [{ type: 'text', text: JSON.stringify(structuredContent) }] };
    },
  );
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => sessions.set(id, transport),
  });
  await server.connect(transport);
  return transport;
}

const http = createServer(async (request, response) => {
  const transport = sessions.get(request.headers['mcp-session-id']) ?? (await openSession());
  await transport.handleRequest(request, response);
});
http.listen(0, '127.0.0.1', () => console.log(`127.0.0.1:${http.address().port}`));
process.stdin.on('end', () => process.exit()).resume();
