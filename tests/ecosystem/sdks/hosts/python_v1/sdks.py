from eth_account import Account
from fastapi import FastAPI
from x402.clients.httpx import x402HttpxClient
from x402.fastapi.middleware import require_payment


def seller(facilitator, headers, pay_to, _):
    async def create_headers():
        return {"verify": headers, "settle": headers}

    config = {"url": facilitator, "create_headers": create_headers}
    app = FastAPI()
    app.middleware("http")(require_payment("$0.10", pay_to, "/weather", facilitator_config=config))
    app.get("/weather")(lambda: {"weather": "sunny"})
    return app


async def buyer(key, url, _):
    async with x402HttpxClient(Account.from_key(key)) as client:
        return await client.get(url)


SELLERS = {"py1": seller}
BUYERS = {"py1": buyer}
