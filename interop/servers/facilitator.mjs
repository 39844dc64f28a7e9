// Serves the official x402 TypeScript facilitator on a loopback port, which it prints. The SDK holds all the
// payment logic; it leaves the HTTP routes, and the funding of a sponsored approval, to its host.
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { parseArgs } from 'node:util';
import { x402Facilitator } from '@x402/core/facilitator';
import { toFacilitatorEvmSigner } from '@x402/evm';
import { ExactEvmScheme } from '@x402/evm/exact/facilitator';
import { UptoEvmScheme } from '@x402/evm/upto/facilitator';
import { createWalletClient, http, parseEther, publicActions, recoverTransactionAddress } from 'viem';
import { privateKeyToAccount } from 'viem/accounts';
import { baseSepolia } from 'viem/chains';

const { rpc } = parseArgs({ options: { rpc: { type: 'string' } } }).values;
const account = privateKeyToAccount(process.env.PRIVATE_KEY);
const node = createWalletClient({ account, chain: baseSepolia, transport: http(rpc), pollingInterval: 200 }).extend(publicActions);
const signer = toFacilitatorEvmSigner({ ...node, address: account.address });

async function sendTransactions([approval, settlement]) {
  const buyer = await recoverTransactionAddress({ serializedTransaction: approval });
  await node.waitForTransactionReceipt({ hash: await node.sendTransaction({ to: buyer, value: parseEther('0.01') }) });
  const approved = await node.sendRawTransaction({ serializedTransaction: approval });
  await node.waitForTransactionReceipt({ hash: approved });
  return [approved, await node.sendTransaction(settlement)];
}

const network = `eip155:${baseSepolia.id}`;
const facilitator = new x402Facilitator()
  .register(network, new ExactEvmScheme(signer))
  .register(network, new UptoEvmScheme(signer))
  .registerExtension({ key: 'eip2612GasSponsoring' })
  .registerExtension({ key: 'erc20ApprovalGasSponsoring', signer: { ...signer, sendTransactions } });

async function answer(request) {
  if (request.url === '/supported') return facilitator.getSupported();
  const { paymentPayload, paymentRequirements } = await json(request);
  if (request.url === '/verify') return facilitator.verify(paymentPayload, paymentRequirements);
  return facilitator.settle(paymentPayload, paymentRequirements);
}

const server = createServer(async (request, response) => {
  try {
    const body = JSON.stringify(await answer(request));
    response.writeHead(200, { 'Content-Type': 'application/json' }).end(body);
  } catch (error) {
    console.error(error);
    response.writeHead(500).end();
  }
});
server.listen(0, '127.0.0.1', () => console.log(`http://127.0.0.1:${server.address().port}`));
