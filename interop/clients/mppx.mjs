// Buys with mppx, the official MPP client: by card when the order names a
// shared payment token, and otherwise with its wallet.
import { Receipt } from 'mppx';
import { evm, Mppx, stripe } from 'mppx/client';
import { privateKeyToAccount } from 'viem/accounts';
import { order, purchase } from './order.mjs';

const method = order.cardToken
  ? stripe({ paymentMethod: 'pm_card_visa', createToken: async () => order.cardToken })
  : evm({ account: privateKeyToAccount(order.privateKey), currencies: [evm.assets.baseSepolia.USDC] });

await purchase(
  Mppx.create({ methods: [method], polyfill: false }).fetch,
  (response) => Receipt.fromResponse(response).reference,
);
