// A Solana JSON-RPC node on LiteSVM, which checks signatures and runs the real token programs.
// LiteSVM has no blocks and no history, so those are this file's: one slot for each transaction, final at once.
import {
  getAddressEncoder,
  getCompiledTransactionMessageDecoder,
  getProgramDerivedAddress,
  getSignatureFromTransaction,
  getTransactionDecoder,
} from '@solana/kit';
import { FailedTransactionMetadata, LiteSVM } from 'litesvm';

const devnetGenesis = 'EtWTRABZaYq6iMfeYKouRu166VU2xqa1wcaWoxPkrZBG';
const associatedTokenProgram = 'ATokenGPvbdGVxr1b2hvZbsiqW5xWH25efTNsLJA8knL';
const oneSol = 1_000_000_000n;

const svm = new LiteSVM();
// What has been sent, oldest first.
const history = [];

const slot = () => history.length + 1;
const now = () => Math.floor(Date.now() / 1000);
const valued = (value) => ({ context: { slot: slot() }, value });
const bytesOf = (address) => Buffer.from(getAddressEncoder().encode(address));
const find = (signature) => history.find((sent) => sent.signature === signature);

function write(address, programAddress, data) {
  svm.setAccount({ address, programAddress, data, executable: false, lamports: oneSol });
}

function decode(base64) {
  const transaction = getTransactionDecoder().decode(Buffer.from(base64, 'base64'));
  return { transaction, message: Buffer.from(transaction.messageBytes).toString('hex') };
}

// A validator knows a repeat by its message. LiteSVM goes by the signature, which a simulation may lack.
function simulate(base64, { sigVerify = false, replaceRecentBlockhash = false } = {}) {
  const { transaction, message } = decode(base64);
  if (history.some((sent) => sent.message === message)) return { err: 'AlreadyProcessed' };
  const result = svm.withSigverify(sigVerify).withBlockhashCheck(!replaceRecentBlockhash).simulateTransaction(transaction);
  svm.withSigverify(true).withBlockhashCheck(true);
  const err = result instanceof FailedTransactionMetadata ? String(result.err()) : null;
  return { err, logs: [], unitsConsumed: Number(result.meta().computeUnitsConsumed()) };
}

export const methods = {
  getGenesisHash: () => devnetGenesis,
  getSlot: slot,
  getBlockTime: now,
  getFirstAvailableBlock: () => 0,
  getLatestBlockhash: () => valued({ blockhash: svm.latestBlockhash(), lastValidBlockHeight: slot() + 150 }),
  isBlockhashValid: (blockhash) => valued(blockhash === svm.latestBlockhash()),

  getAccountInfo(address) {
    const account = svm.getAccount(address);
    if (!account.exists) return valued(null);
    return valued({
      data: [Buffer.from(account.data).toString('base64'), 'base64'],
      owner: account.programAddress,
      lamports: Number(account.lamports),
      executable: account.executable,
      space: account.data.length,
    });
  },

  simulateTransaction: (base64, options) => valued(simulate(base64, options)),

  sendTransaction(base64) {
    const { err } = simulate(base64, { sigVerify: true });
    if (err) throw new Error(`Transaction simulation failed: ${err}`);
    const { transaction, message } = decode(base64);
    const result = svm.sendTransaction(transaction);
    if (result instanceof FailedTransactionMetadata) throw new Error(String(result.err()));
    const { staticAccounts, version } = getCompiledTransactionMessageDecoder().decode(transaction.messageBytes);
    const signature = getSignatureFromTransaction(transaction);
    history.push({ signature, message, base64, staticAccounts, version, slot: slot() + 1, blockTime: now() });
    return signature;
  },

  getSignatureStatuses: (signatures) =>
    valued(signatures.map(find).map((sent) => (sent ? { slot: sent.slot, err: null, confirmationStatus: 'finalized' } : null))),

  getSignaturesForAddress(address, options) {
    const older = options?.before ? history.slice(0, history.indexOf(find(options.before))) : history;
    return older
      .filter((sent) => sent.staticAccounts.includes(address))
      .map(({ signature, slot, blockTime }) => ({ signature, slot, blockTime, err: null, memo: null }))
      .reverse();
  },

  getTransaction(signature) {
    const sent = find(signature);
    if (!sent) return null;
    const { slot, blockTime, version, base64 } = sent;
    return { slot, blockTime, version, transaction: [base64, 'base64'], meta: { err: null } };
  },

  // The rest set a test up.

  requestAirdrop(address) {
    svm.airdrop(address, oneSol);
    return true;
  },

  // Gives a wallet a token account that holds an amount. The mint is made too, with six decimals.
  async test_fund(wallet, mint, program, amount) {
    const mintData = Buffer.alloc(82);
    mintData.set([6, 1], 44); // decimals, and initialized
    write(mint, program, mintData);

    const [account] = await getProgramDerivedAddress({
      programAddress: associatedTokenProgram,
      seeds: [wallet, program, mint].map(bytesOf),
    });
    const data = Buffer.concat([bytesOf(mint), bytesOf(wallet)], 165);
    data.writeBigUInt64LE(BigInt(amount), 64);
    data[108] = 1; // initialized
    write(account, program, data);
    return account;
  },

  test_balance: (account) => Number(Buffer.from(svm.getAccount(account).data).readBigUInt64LE(64)),
};
