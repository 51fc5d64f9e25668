// Keeps stock sellers and buyers in one process. Prints the URL at which it takes orders.
import "./loopback.mjs";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import * as sdks from "./sdks.mjs";

async function serve(handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

const actions = {
  async "/sell"({ sdk, namesOrders, ...shop }) {
    const app = sdks.sellers[namesOrders ? `${sdk} with orders` : sdk](shop);
    app.get("/weather", (_, response) => response.json({ weather: "sunny" }));
    return { url: `${await serve(app)}/weather` };
  },
  async "/buy"({ sdk, url, ...wallet }) {
    const reply = await (await sdks.buyers[sdk](wallet))(url);
    const headers = Object.fromEntries(reply.headers);
    return { status: reply.status, headers, body: await reply.text() };
  },
  "/refund": async ({ sdk, ...order }) => sdks.refunders[sdk](order),
};

const url = await serve(async (request, response) => {
  const failed = (error) => ({ error: `${error.stack}\n${error.cause ?? ""}` });
  const answer = await actions[request.url](await json(request)).catch(failed);
  response.setHeader("content-type", "application/json").end(JSON.stringify(answer));
});
console.log(url);
process.stdin.on("end", () => process.exit()).resume();
