// The tools, resources and prompts that the MCP conformance suite's scenarios describe, written with
// the official TypeScript SDK. It prints its address, and serves until its input closes.
//
// Logs and progress go on their call's stream, and requests on the session's, as in the suite's own server.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { InMemoryEventStore } from '@modelcontextprotocol/sdk/examples/shared/inMemoryEventStore.js';
import { createMcpExpressApp } from '@modelcontextprotocol/sdk/server/express.js';
import { Server } from '@modelcontextprotocol/sdk/server/index.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import * as types from '@modelcontextprotocol/sdk/types.js';

const bytes = btoa('some bytes');
const text = (text) => ({ type: 'text', text });
const image = { type: 'image', data: bytes, mimeType: 'image/png' };
const embedded = (uri) => ({ type: 'resource', resource: { uri, mimeType: 'text/plain', text: 'Embedded.' } });
const titled = (...values) => values.map((value) => ({ const: value, title: value.toUpperCase() }));

async function notifyThrice({ sendNotification }, method, params) {
  for (const step of [0, 1, 2]) {
    await sendNotification({ method, params: params(step) });
    await sleep(20);
  }
  return [text('Done.')];
}

// A request is lost if the session's stream is not open yet, and the suite does not wait for that.
const listening = new Set();
async function awaitStream(server) {
  while (!listening.has(server.transport.sessionId)) await sleep(10);
}

async function elicit(server, message, properties) {
  await awaitStream(server);
  const params = { message, requestedSchema: { type: 'object', properties } };
  const answer = await server.request({ method: 'elicitation/create', params }, types.ElicitResultSchema);
  return [text(JSON.stringify(answer))];
}

// Each tool returns its content.
const tools = {
  test_simple_text: () => [text('Some text.')],
  test_image_content: () => [image],
  test_audio_content: () => [{ type: 'audio', data: bytes, mimeType: 'audio/wav' }],
  test_embedded_resource: () => [embedded('test://embedded')],
  test_multiple_content_types: () => [text('Some text.'), image, embedded('test://embedded')],
  json_schema_2020_12_tool: () => [text('Done.')],
  test_error_handling() {
    throw new Error('This tool always fails.');
  },
  test_tool_with_logging: (call) =>
    notifyThrice(call, 'notifications/message', (step) => ({ level: 'info', data: `Step ${step}` })),
  test_tool_with_progress: (call) =>
    notifyThrice(call, 'notifications/progress', (step) => ({
      progressToken: call._meta.progressToken,
      progress: 50 * step,
      total: 100,
    })),
  async test_reconnection(call) {
    call.closeSSEStream?.();
    await sleep(100);
    return [text('Done.')];
  },
  async test_sampling({ server, input }) {
    await awaitStream(server);
    const answer = await server.createMessage({ messages: [{ role: 'user', content: text(input.prompt) }], maxTokens: 9 });
    return [answer.content];
  },
  test_elicitation: ({ server, input }) => elicit(server, input.message, { username: { type: 'string' } }),
  test_elicitation_sep1034_defaults: ({ server }) =>
    elicit(server, 'Check these.', {
      name: { type: 'string', default: 'John Doe' },
      age: { type: 'integer', default: 30 },
      score: { type: 'number', default: 95.5 },
      status: { type: 'string', enum: ['active', 'inactive', 'pending'], default: 'active' },
      verified: { type: 'boolean', default: true },
    }),
  test_elicitation_sep1330_enums: ({ server }) =>
    elicit(server, 'Choose.', {
      untitledSingle: { type: 'string', enum: ['option1', 'option2'] },
      titledSingle: { type: 'string', oneOf: titled('value1', 'value2') },
      legacyEnum: { type: 'string', enum: ['opt1', 'opt2'], enumNames: ['One', 'Two'] },
      untitledMulti: { type: 'array', items: { type: 'string', enum: ['option1', 'option2'] } },
      titledMulti: { type: 'array', items: { anyOf: titled('value1', 'value2') } },
    }),
};

const inputSchema = {
  $schema: 'https://json-schema.org/draft/2020-12/schema',
  type: 'object',
  $defs: { address: { type: 'object' } },
  properties: { address: { $ref: '#/$defs/address' } },
  additionalProperties: false,
};

// Each prompt returns its messages' content.
const prompts = {
  test_simple_prompt: () => [text('A prompt.')],
  test_prompt_with_arguments: ({ arg1, arg2 }) => [text(`A prompt with ${arg1} and ${arg2}.`)],
  test_prompt_with_embedded_resource: ({ resourceUri }) => [embedded(resourceUri)],
  test_prompt_with_image: () => [image],
};

const describe = (name) => ({ name, description: `The suite's ${name}.` });

function newServer() {
  const capabilities = { tools: {}, prompts: {}, resources: { subscribe: true }, logging: {}, completions: {} };
  const server = new Server({ name: 'conformance', version: '1' }, { capabilities });
  const on = (request, handler) => server.setRequestHandler(types[`${request}RequestSchema`], handler);
  on('ListTools', () => ({ tools: Object.keys(tools).map((name) => ({ ...describe(name), inputSchema })) }));
  on('CallTool', async ({ params }, call) => {
    try {
      return { content: await tools[params.name]({ ...call, server, input: params.arguments }) };
    } catch (error) {
      return { content: [text(error.message)], isError: true };
    }
  });
  on('ListPrompts', () => ({ prompts: Object.keys(prompts).map(describe) }));
  on('GetPrompt', ({ params }) => ({
    messages: prompts[params.name](params.arguments).map((content) => ({ role: 'user', content })),
  }));
  on('ListResources', () => ({ resources: [{ ...describe('text'), uri: 'test://static-text' }] }));
  on('ReadResource', ({ params: { uri } }) => ({
    contents: [uri.endsWith('binary') ? { uri, mimeType: 'image/png', blob: bytes } : { uri, mimeType: 'text/plain', text: uri }],
  }));
  on('Subscribe', () => ({}));
  on('Unsubscribe', () => ({}));
  on('Complete', () => ({ completion: { values: [] } }));
  return server;
}

const sessions = new Map();

async function openSession() {
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => sessions.set(id, transport),
    eventStore: new InMemoryEventStore(),
    retryInterval: 200,
  });
  await newServer().connect(transport);
  return transport;
}

const app = createMcpExpressApp(); // which guards against DNS rebinding
app.all('/mcp', async (request, response) => {
  const transport = sessions.get(request.headers['mcp-session-id']) ?? (await openSession());
  if (request.method === 'GET') setImmediate(() => listening.add(transport.sessionId));
  await transport.handleRequest(request, response, request.body);
});
const http = app.listen(0, '127.0.0.1', () => console.log(`127.0.0.1:${http.address().port}`));
process.stdin.on('end', () => process.exit()).resume();
