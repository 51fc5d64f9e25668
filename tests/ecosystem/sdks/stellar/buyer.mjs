// The stock x402 buyer. Reads a job from standard input and prints its outcome, both as JSON.
import "./loopback.mjs";
import { json } from "node:stream/consumers";
import { Horizon } from "@stellar/stellar-sdk";
import { decodePaymentResponseHeader, wrapFetchWithPayment, x402Client } from "@x402/fetch";
import { createEd25519Signer } from "@x402/stellar";
import { ExactStellarScheme } from "@x402/stellar/exact/client";

// It asks public Horizon for the ledger time, with no setting, and falls back to five seconds.
Horizon.Server.prototype.ledgers = () => {
  throw new Error("no Horizon here");
};

const { key, network, rpc, url, requirements } = await json(process.stdin);
const scheme = new ExactStellarScheme(createEd25519Signer(key, network), { url: rpc });

async function buy() {
  const reply = await wrapFetchWithPayment(fetch, new x402Client().register(network, scheme))(url);
  const receipt = reply.headers.get("payment-response");
  return {
    status: reply.status,
    body: await reply.text(),
    receipt: receipt && decodePaymentResponseHeader(receipt),
  };
}

const outcome = url ? await buy() : (await scheme.createPaymentPayload(2, requirements)).payload;
console.log(JSON.stringify(outcome));
