// Buys with @x402/fetch by upto or by Permit2. With an RPC it signs the gas-sponsoring extensions.
import { ExactEvmScheme } from '@x402/evm/exact/client';
import { UptoEvmScheme } from '@x402/evm/upto/client';
import { decodePaymentResponseHeader, wrapFetchWithPayment, x402Client } from '@x402/fetch';
import { privateKeyToAccount } from 'viem/accounts';
import { order, purchase } from './order.mjs';

const account = privateKeyToAccount(order.privateKey);
const client = new x402Client()
  .register('eip155:*', new ExactEvmScheme(account, { rpcUrl: order.rpc }))
  .register('eip155:*', new UptoEvmScheme(account, { rpcUrl: order.rpc }))
  .setSpendControls({ allowedAssets: true }); // by default it pays only in the tokens of its own table

await purchase(
  wrapFetchWithPayment(fetch, client),
  (response) => decodePaymentResponseHeader(response.headers.get('Payment-Response')).transaction,
);
