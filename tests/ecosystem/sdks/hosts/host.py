"""Keeps stock sellers and buyers in one process. Prints the URL at which it takes orders."""

import asyncio
import os
import socket
import sys
import traceback

import httpx
import sdks
import uvicorn
from fastapi import FastAPI
from loopback import LOOPBACK, confine

orders = FastAPI()
servers = set()


def serve(app):
    listener = socket.create_server((LOOPBACK, 0))
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off"))
    servers.add(asyncio.create_task(server.serve([listener])))
    return f"http://{LOOPBACK}:{listener.getsockname()[1]}"


@orders.post("/sell")
async def sell(order: dict):
    sdk = order["sdk"] + " with orders" * order.get("namesOrders", False)
    app = sdks.SELLERS[sdk](order["facilitator"], order["headers"], order["payTo"], order)
    return {"url": f"{serve(app)}/weather"}


@orders.post("/buy")
async def buy(order: dict):
    try:
        reply = await sdks.BUYERS[order["sdk"]](order["key"], order["url"], order)
    except Exception as error:
        causes = (error, error.__cause__)
        timed_out = any(isinstance(cause, httpx.TimeoutException) for cause in causes)
        return {"error": traceback.format_exc(), "timedOut": timed_out}
    return {"status": reply.status_code, "headers": dict(reply.headers), "body": reply.text}


@orders.post("/refund")
async def refund(order: dict):
    try:
        return await sdks.REFUNDERS[order["sdk"]](order["key"], order["url"], order)
    except Exception:
        return {"error": traceback.format_exc()}


async def main():
    print(serve(orders), flush=True)
    await asyncio.to_thread(sys.stdin.read)
    os._exit(0)


if __name__ == "__main__":
    confine()
    asyncio.run(main())
