// Buys with @x402/fetch, the official client for x402 version 2.
import { ExactEvmScheme } from '@x402/evm/exact/client';
import { decodePaymentResponseHeader, wrapFetchWithPayment, x402Client } from '@x402/fetch';
import { privateKeyToAccount } from 'viem/accounts';
import { order, purchase } from './order.mjs';

const client = new x402Client().register('eip155:*', new ExactEvmScheme(privateKeyToAccount(order.privateKey)));

await purchase(
  wrapFetchWithPayment(fetch, client),
  (response) => decodePaymentResponseHeader(response.headers.get('Payment-Response')).transaction,
);
