// Checks webhooks with the official Standard Webhooks library.
import { Webhook } from 'standardwebhooks';
import { answer, order } from './order.mjs';

const check = ({ secret, body, headers }) => {
  try {
    return new Webhook(secret).verify(body, headers).type;
  } catch (error) {
    return error.message;
  }
};

answer(order.map(check));
