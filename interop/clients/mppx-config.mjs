// A configuration for mppx's command, which otherwise asks a public node for its wallet's balance.
import { baseSepolia } from 'viem/chains';

baseSepolia.rpcUrls.default.http = [process.env.MPPX_RPC_URL];

export default {};
