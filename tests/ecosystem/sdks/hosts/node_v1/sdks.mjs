import express from "express";
import { paymentMiddleware } from "x402-express";
import { createSigner, wrapFetchWithPayment } from "x402-fetch";

export const sellers = {
  ts1({ facilitator, headers, payTo, network = "base-sepolia" }) {
    const createAuthHeaders = async () => ({ supported: headers, verify: headers, settle: headers });
    const routes = { "GET /weather": { price: "$0.10", network } };
    return express().use(paymentMiddleware(payTo, routes, { url: facilitator, createAuthHeaders }));
  },
};

export const buyers = {
  async ts1({ key, network = "base-sepolia", rpc }) {
    const config = { svmConfig: { rpcUrl: rpc } };
    return wrapFetchWithPayment(fetch, await createSigner(network, key), undefined, undefined, config);
  },
};
