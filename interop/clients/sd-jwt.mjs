// Mints AP2 mandates with @sd-jwt/core. The first step makes the provider's key; the second signs a
// direct mandate for one checkout, and an autonomous pair for another.
import { createHash, createPrivateKey, generateKeyPairSync, randomBytes, sign } from 'node:crypto';
import { SDJwtInstance } from '@sd-jwt/core';
import { answer, order } from './order.mjs';

const newKey = () => generateKeyPairSync('ec', { namedCurve: 'P-256' });
const hash = (text) => createHash('sha256').update(text).digest('base64url');
const now = Math.floor(Date.now() / 1000);

// mint signs one mandate as a disclosure, with those of its own parts that the frame names.
function mint(key, typ, claims, mandate, frame = {}) {
  const issuer = new SDJwtInstance({
    signer: (data) => sign('sha256', Buffer.from(data), { key, dsaEncoding: 'ieee-p1363' }).toString('base64url'),
    signAlg: 'ES256',
    hasher: (data) => new Uint8Array(createHash('sha256').update(data).digest()),
    hashAlg: 'sha-256',
    saltGenerator: () => randomBytes(16).toString('base64url'),
  });
  return issuer.issue({ ...claims, delegate_payload: [mandate] }, { delegate_payload: { _sd: [0], 0: frame } }, { header: { typ } });
}

const closedCheckout = ({ checkout_jwt }) => ({ vct: 'mandate.checkout.1', checkout_jwt, checkout_hash: hash(checkout_jwt) });

async function mandates(provider, [first, second]) {
  const agent = newKey();
  const checkout = JSON.parse(Buffer.from(second.checkout_jwt.split('.')[1], 'base64url'));
  const open = (kind, constraints, frame) => mint(provider, 'dc+sd-jwt', {},
    { vct: `mandate.${kind}.open.1`, constraints, cnf: { jwk: agent.publicKey.export({ format: 'jwk' }) }, iat: now, exp: now + 3600 }, frame);
  const close = async (token, aud, mandate, frame) =>
    `${token}~${await mint(agent.privateKey, 'kb+sd-jwt', { iat: now, aud, nonce: second.nonce, sd_hash: hash(token) }, mandate, frame)}`;

  const openCheckout = await open('checkout', [
    { type: 'checkout.line_items', items: [{ id: '1', acceptable_items: [checkout.line_items[0].item], quantity: 1 }] },
    { type: 'checkout.allowed_merchants', allowed: [checkout.merchant] },
  ], { constraints: { 1: { allowed: { _sd: [0] } } } });
  const openPayment = await open('payment', [
    { type: 'payment.amount_range', currency: 'USD', max: 100 },
    { type: 'payment.reference', conditional_transaction_id: hash(openCheckout) },
  ]);
  return {
    direct: await mint(provider, 'dc+sd-jwt', { iss: order.issuer, iat: now }, closedCheckout(first), { _sd: ['checkout_jwt'], _sd_decoy: 2 }),
    checkout: await close(openCheckout, second.aud, closedCheckout(second), { _sd: ['checkout_jwt'] }),
    payment: await close(openPayment, 'credential-provider', {
      vct: 'mandate.payment.1',
      transaction_id: hash(second.checkout_jwt),
      payee: checkout.merchant,
      payment_amount: { amount: checkout.totals[1].amount, currency: checkout.currency },
      payment_instrument: { id: 'wallet', type: 'x402' },
    }),
  };
}

if (order.privateKey) {
  answer(await mandates(createPrivateKey(order.privateKey), order.offers));
} else {
  const { publicKey, privateKey } = newKey();
  answer({ publicKey: publicKey.export({ type: 'spki', format: 'pem' }), privateKey: privateKey.export({ type: 'pkcs8', format: 'pem' }) });
}
