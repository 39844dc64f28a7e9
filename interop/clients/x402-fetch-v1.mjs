// Buys with x402-fetch, the official client for x402 version 1.
import { privateKeyToAccount } from 'viem/accounts';
import { decodeXPaymentResponse, wrapFetchWithPayment } from 'x402-fetch';
import { order, purchase } from './order.mjs';

await purchase(
  wrapFetchWithPayment(fetch, privateKeyToAccount(order.privateKey)),
  (response) => decodeXPaymentResponse(response.headers.get('X-Payment-Response')).transaction,
);
