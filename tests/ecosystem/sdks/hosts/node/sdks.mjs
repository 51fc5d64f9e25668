import { AsyncLocalStorage } from "node:async_hooks";
import express from "express";
import * as mppBuyer from "mppx/client";
import { evm, Mppx } from "mppx/express";
import { privateKeyToAccount } from "viem/accounts";
import * as x402 from "./x402_v2.mjs";

export const sellers = {
  ts2: x402.seller,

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
  ts2: x402.buyer,

  mppx({ key }) {
    const { evm, Mppx } = mppBuyer;
    const currencies = [evm.assets.baseSepolia.USDC];
    const method = evm.charge({ account: privateKeyToAccount(key), currencies });
    return Mppx.create({ methods: [method], polyfill: false }).fetch;
  },
};

export const refunders = { ts2: x402.askRefund };
