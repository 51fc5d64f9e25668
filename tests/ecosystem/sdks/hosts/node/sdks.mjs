import { AsyncLocalStorage } from "node:async_hooks";
import { HTTPFacilitatorClient } from "@x402/core/server";
import { registerExactEvmScheme } from "@x402/evm/exact/client";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import { paymentMiddleware, x402ResourceServer } from "@x402/express";
import { wrapFetchWithPayment, x402Client } from "@x402/fetch";
import express from "express";
import * as mppBuyer from "mppx/client";
import { evm, Mppx } from "mppx/express";
import { privateKeyToAccount } from "viem/accounts";

const network = "eip155:84532";

export const sellers = {
  ts2({ facilitator, headers, payTo }) {
    const createAuthHeaders = async () => ({ supported: headers, verify: headers, settle: headers });
    const client = new HTTPFacilitatorClient({ url: facilitator, createAuthHeaders });
    const payments = new x402ResourceServer(client).register(network, new ExactEvmScheme());
    const accepts = { scheme: "exact", price: "$0.10", network, payTo };
    return express().use(paymentMiddleware({ "GET /weather": { accepts } }, payments));
  },

  mppx({ facilitator, headers, payTo }) {
    const withKey = (url, init) => fetch(url, { ...init, headers: { ...init.headers, ...headers } });
    const x402 = { facilitator, routeBinding: "resource" };
    if (headers.Authorization) x402.fetch = withKey;
    const method = evm.charge({ currency: evm.assets.baseSepolia.USDC, recipient: payTo, x402 });
    const mppx = Mppx.create({ methods: [method], secretKey: crypto.randomUUID() });
    return express().get("/weather", mppx.charge({ amount: "0.10", externalId: "café" }));
  },

  "mppx with orders"({ facilitator, headers, payTo }) {
    const withKey = (url, init) => fetch(url, { ...init, headers: { ...init.headers, ...headers } });
    const order = new AsyncLocalStorage();
    const withOrder = (url, init) => {
      const body = JSON.parse(init.body);
      body.paymentRequirements.extra.externalId = order.getStore();
      return withKey(url, { ...init, body: JSON.stringify(body) });
    };
    const x402 = { facilitator, fetch: withOrder };
    const method = evm.charge({ currency: evm.assets.baseSepolia.USDC, recipient: payTo, x402 });
    const mppx = Mppx.create({ methods: [method], secretKey: crypto.randomUUID() });
    return express().get("/weather", (request, response, next) => {
      const charge = mppx.charge({ amount: "0.10", externalId: request.query.order });
      return order.run(request.query.order, () => charge(request, response, next));
    });
  },
};

export const buyers = {
  ts2({ key }) {
    const wallet = new x402Client();
    registerExactEvmScheme(wallet, { signer: privateKeyToAccount(key) });
    return wrapFetchWithPayment(fetch, wallet);
  },

  mppx({ key }) {
    const { evm, Mppx } = mppBuyer;
    const currencies = [evm.assets.baseSepolia.USDC];
    const method = evm.charge({ account: privateKeyToAccount(key), currencies });
    return Mppx.create({ methods: [method], polyfill: false }).fetch;
  },
};
