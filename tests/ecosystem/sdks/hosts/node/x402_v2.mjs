// The @x402 packages as seller and as buyer, under every EVM scheme.
import { HTTPFacilitatorClient, x402ResourceServer } from "@x402/core/server";
import { toClientEvmSigner } from "@x402/evm";
import * as channelBuyer from "@x402/evm/batch-settlement/client";
import * as channelSeller from "@x402/evm/batch-settlement/server";
import { registerExactEvmScheme } from "@x402/evm/exact/client";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import * as uptoBuyer from "@x402/evm/upto/client";
import * as uptoSeller from "@x402/evm/upto/server";
import { paymentMiddleware, setSettlementOverrides } from "@x402/express";
import { declareEip2612GasSponsoringExtension } from "@x402/extensions";
import { wrapFetchWithPayment, x402Client } from "@x402/fetch";
import express from "express";
import { createPublicClient, http } from "viem";
import { privateKeyToAccount } from "viem/accounts";

const network = "eip155:84532";

export function seller({ facilitator, headers, payTo, ...order }) {
  const { scheme = "exact", price = "$0.10", extra, sponsored, authorizerKey, stateTtlMs } = order;
  const createAuthHeaders = async () => ({ supported: headers, verify: headers, settle: headers });
  const client = new HTTPFacilitatorClient({ url: facilitator, createAuthHeaders });
  const channels = new channelSeller.BatchSettlementEvmScheme(payTo, {
    receiverAuthorizerSigner: authorizerKey && privateKeyToAccount(authorizerKey),
    onchainStateTtlMs: stateTtlMs,
  });
  const schemes = [new ExactEvmScheme(), new uptoSeller.UptoEvmScheme(), channels];
  const chosen = schemes.find((each) => each.scheme === scheme);
  const payments = new x402ResourceServer(client).register(network, chosen);
  const route = {
    accepts: { scheme, price, network, payTo, extra },
    extensions: sponsored ? declareEip2612GasSponsoringExtension() : undefined,
  };
  const manager = channels.createChannelManager(client, network);

  return express()
    .use(paymentMiddleware({ "GET /weather": route }, payments))
    .get("/weather", ({ query }, response, next) => {
      if (query.charge) setSettlementOverrides(response, { amount: query.charge });
      next();
    })
    .post("/manager/:job", async ({ params }, response) => {
      const failed = (error) => ({ error: error.stack });
      response.json(await manager[params.job]().then((result) => ({ result }), failed));
    });
}

// They are kept, since they hold the running total of each channel.
const wallets = new Map();

function walletOf({ key, rpc }) {
  if (!wallets.has(key)) {
    const node = rpc && createPublicClient({ transport: http(rpc) });
    const signer = toClientEvmSigner(privateKeyToAccount(key), node);
    const channels = new channelBuyer.BatchSettlementEvmScheme(signer);
    const wallet = new x402Client();
    registerExactEvmScheme(wallet, { signer });
    wallet.register("eip155:*", new uptoBuyer.UptoEvmScheme(signer)).register("eip155:*", channels);
    wallets.set(key, { wallet, channels });
  }
  return wallets.get(key);
}

export const buyer = (order) => wrapFetchWithPayment(fetch, walletOf(order).wallet);

export const askRefund = ({ url, ...order }) => walletOf(order).channels.refund(url);
