// The @x402 packages' facilitator. viem numbers its transactions, so that its calls overlap.
import "./loopback.mjs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { x402Facilitator } from "@x402/core/facilitator";
import { toFacilitatorEvmSigner } from "@x402/evm";
import { BatchSettlementEvmScheme } from "@x402/evm/batch-settlement/facilitator";
import { ExactEvmScheme } from "@x402/evm/exact/facilitator";
import { UptoEvmScheme } from "@x402/evm/upto/facilitator";
import { createWalletClient, http, nonceManager, publicActions } from "viem";
import { privateKeyToAccount } from "viem/accounts";
import { baseSepolia } from "viem/chains";

const [network, rpcUrl, port, batch] = process.argv.slice(2);
const account = privateKeyToAccount(process.env.GAS_KEY, { nonceManager });
const transport = http(rpcUrl, { batch: batch === "--batch" });
// By itself viem would look for a new block only once a second.
const options = { account, chain: baseSepolia, transport, pollingInterval: 250 };
const client = createWalletClient(options).extend(publicActions);
const signer = toFacilitatorEvmSigner({ ...client, address: account.address });
const facilitator = new x402Facilitator()
  .register(network, new ExactEvmScheme(signer))
  .register(network, new UptoEvmScheme(signer))
  .register(network, new BatchSettlementEvmScheme(signer, account));

async function answer(request) {
  if (request.method === "GET") return facilitator.getSupported();
  const { paymentPayload, paymentRequirements } = await json(request);
  return facilitator[request.url.slice(1)](paymentPayload, paymentRequirements);
}

createServer(async (request, response) => {
  const reply = await answer(request).catch((error) => ({ error: error.stack }));
  response.setHeader("content-type", "application/json").end(JSON.stringify(reply));
}).listen(Number(port), "127.0.0.1");
