// Checks signed receipts with jose, from the site's published keys alone.
import { createLocalJWKSet, jwtVerify } from 'jose';
import { answer, order } from './order.mjs';

const keys = createLocalJWKSet(order.jwks);
const check = (token) =>
  jwtVerify(token, keys, { algorithms: ['ES256'], typ: 'agent-commerce-receipt+jwt' })
    .then(({ payload }) => payload, (error) => ({ error: error.code }));

answer(await Promise.all(order.tokens.map(check)));
