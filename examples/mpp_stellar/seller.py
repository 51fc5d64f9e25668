"""Sells a weather report through a hosted MPP charge. It needs no key and no Stellar library.

python seller.py GATEWAY_URL MERCHANT_ID PORT
"""

import sys

import aiohttp
from aiohttp import web

PRICE = {"amount": "0.05", "description": "Weather at the café"}
RELAYED = ("Content-Type", "Cache-Control", "WWW-Authenticate", "Payment-Receipt", "Retry-After")


def payment_of(request):
    """The buyer's Payment credential, without any token that is meant for this shop alone."""
    listed = ",".join(request.headers.getall("Authorization", ())).split(",")
    return ",".join(each for each in listed if each.strip().lower().startswith("payment "))


def shop(gateway, merchant_id):
    charge = f"{gateway}/merchants/{merchant_id}/mpp/charge"

    async def weather(request):
        credential = {"Authorization": payment_of(request)}
        async with (
            aiohttp.ClientSession() as http,
            http.post(charge, params=PRICE, headers=credential) as reply,
        ):
            headers = {name: reply.headers[name] for name in RELAYED if name in reply.headers}
            if reply.status != 200:
                return web.Response(status=reply.status, headers=headers, body=await reply.read())
        return web.Response(text='{"forecast": "sunny"}', headers=headers)

    app = web.Application()
    app.router.add_get("/weather", weather)
    return app


if __name__ == "__main__":
    web.run_app(shop(*sys.argv[1:3]), host="127.0.0.1", port=int(sys.argv[3]))
