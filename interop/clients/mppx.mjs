// Buys with mppx, the official MPP client: by card when the order names a
// shared payment token, on Tempo when it names a node there, and otherwise with its EVM wallet.
import { Receipt } from 'mppx';
import { evm, Mppx, stripe, tempo } from 'mppx/client';
import { createClient, http } from 'viem';
import { privateKeyToAccount } from 'viem/accounts';
import { tempoModerato } from 'viem/chains';
import { order, purchase } from './order.mjs';

function method() {
  if (order.cardToken) {
    return stripe({ paymentMethod: 'pm_card_visa', createToken: async () => order.cardToken });
  }
  const account = privateKeyToAccount(order.privateKey);
  if (order.rpc) {
    return tempo({ account, getClient: () => createClient({ chain: tempoModerato, transport: http(order.rpc) }) });
  }
  return evm({ account, currencies: [evm.assets.baseSepolia.USDC] });
}

await purchase(
  Mppx.create({ methods: [method()], polyfill: false }).fetch,
  (response) => Receipt.fromResponse(response).reference,
);
