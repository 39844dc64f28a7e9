// The benchmark's TypeScript peer, @devlab.group/agent-commerce, on the configuration file named by its argument.
import { createGateway, loadConfig, receipts } from '@devlab.group/agent-commerce';
import { mcp } from '@devlab.group/agent-commerce/mcp';
import { x402 } from '@devlab.group/agent-commerce/x402';

const config = await loadConfig({ path: process.argv[2] });

const store = receipts(config.storage.receipts);
await store.init();

const gateway = await createGateway({
  config,
  store,
  paymentProviders: [x402(config.payments.x402)],
  protocolAdapters: [mcp(config.protocols.mcp)],
});
await gateway.listen();
