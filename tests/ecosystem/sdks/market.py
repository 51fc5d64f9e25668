"""Every stock SDK, as seller and as buyer, in four processes that stay warm."""

import asyncio
import json
import os
import subprocess
import sys
import time
from base64 import urlsafe_b64decode
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from urllib.parse import urljoin

import aiohttp

from tests.ecosystem.sdks.node import beside_node_modules
from tests.ecosystem.sdks.purchases import OutOfPatience
from tests.support.environments import python_with
from tests.support.world import BASE

HOSTS = Path(__file__).with_name("hosts")
# The folder in hosts/ that holds each SDK.
HOMES = {
    "py2": "python",
    "pympp": "python",
    "py1": "python_v1",
    "ts2": "node",
    "mppx": "node",
    "ts1": "node_v1",
}
MPP = ("mppx", "pympp")
PY1_SELLER_TIMEOUT_SECONDS = 5


class Market:
    def __init__(self, http, hosts):
        self._http = http
        self._hosts = hosts
        self._sdk_at = {}

    async def sell(self, sdk, seller, *, on=BASE, keyless=False, direct=False, **options):
        """Opens a shop that sells one resource, by default for $0.10. Gives its URL.

        py2 and ts2 take `scheme`, `price`, `extra`, `sponsored`, `authorizerKey` and `stateTtlMs`,
        and charge what the URL's `charge` says.
        """
        shop = await self._order(
            sdk,
            "sell",
            facilitator=f"{seller.url}/mpp" if sdk in MPP else seller.url,
            headers={} if keyless else {"Authorization": f"Bearer {seller.key}"},
            payTo=seller.wallet if direct else seller.pay_to[on],
            **options,
        )
        self._sdk_at[shop["url"]] = sdk
        async with self._http.get(shop["url"]) as response:
            assert response.status == 402, await response.text()
        return shop["url"]

    async def buy(self, sdk, key, url, **options):
        """Gives the `status`, `headers` and `body` that the buyer was left with."""
        start = time.monotonic()
        reply = await self._order(sdk, "buy", key=key, url=url, **options)
        # This seller does not say that it gave up on the facilitator.
        late = (
            self._sdk_at.get(url.partition("?")[0]) == "py1"
            and time.monotonic() - start > PY1_SELLER_TIMEOUT_SECONDS
        )
        if late and reply["status"] != 200:
            raise OutOfPatience(f"the py1 seller answered {reply['body']}")
        return reply

    async def ask_refund(self, sdk, key, url, **options):
        """The buyer asks for what is left in its channel. Gives the receipt."""
        return await self._order(sdk, "refund", key=key, url=url, **options)

    async def manage(self, url, job):
        """Has the shop's channel manager `claim`, `settle` or `refund`. Gives its result."""
        async with self._http.post(urljoin(url, f"/manager/{job}")) as response:
            answer = await response.json()
        assert "error" not in answer, answer["error"]
        return answer["result"]

    async def _order(self, sdk, action, **order):
        url = f"{self._hosts[HOMES[sdk]]}/{action}"
        async with self._http.post(url, json={"sdk": sdk, **order}) as response:
            answer = await response.json()
        if answer.get("timedOut"):
            raise OutOfPatience(f"the {sdk} buyer left")
        assert "error" not in answer, answer["error"]
        return answer


def receipt_in(reply):
    """Whichever protocol carried it."""
    names = ("payment-response", "x-payment-response", "payment-receipt")
    header = next(reply["headers"][name] for name in names if name in reply["headers"])
    return json.loads(urlsafe_b64decode(header + "=="))


def pull_hash_in(reply):
    receipt = receipt_in(reply)
    return receipt.get("transaction") or receipt["reference"]


def _command(name, scratch):
    home = HOSTS / name
    if name.startswith("python"):
        lock = home / "requirements.lock"
        return [python_with(lock) if lock.exists() else sys.executable, HOSTS / "host.py"]
    scratch.mkdir()
    scripts = (HOSTS / "host.mjs", HOSTS / "loopback.mjs", *home.glob("*.mjs"))
    return ["node", beside_node_modules(home, scripts, scratch)[0]]


@asynccontextmanager
async def open_market(folder, sdks=HOMES):
    async def start(name):
        process = await asyncio.create_subprocess_exec(
            *await asyncio.to_thread(_command, name, folder / name),
            # It ends when its input does, so it cannot outlive the tests.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Linux shares the CPU by session, and each service of the stack has its own.
            start_new_session=True,
            # Nothing else, so that no proxy setting reaches it.
            env={"PATH": os.environ["PATH"], "PYTHONPATH": str(HOSTS / name)},
        )
        exits.push_async_callback(process.communicate, b"\n")
        url = (await process.stdout.readline()).decode().strip()
        assert url, f"the {name} host did not start"
        return name, url

    async with AsyncExitStack() as exits:
        hosts = dict(await asyncio.gather(*map(start, {HOMES[sdk] for sdk in sdks})))
        connector = aiohttp.TCPConnector(force_close=True)
        yield Market(
            await exits.enter_async_context(aiohttp.ClientSession(connector=connector)), hosts
        )
