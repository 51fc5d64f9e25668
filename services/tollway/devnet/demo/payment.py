"""The demo's story: register a seller, pay, follow the money, and ask the chains."""

import asyncio
import time
from decimal import Decimal
from importlib import import_module
from pathlib import Path
from typing import Any, Final

from tollway.chains.evm.settings import EvmNetwork
from tollway.devnet.cache import Progress
from tollway.devnet.chains import RunningChain, family_of
from tollway.devnet.demo.waterfall import waterfall
from tollway.devnet.errors import DevnetError
from tollway.devnet.stack import Options, Stack
from tollway.devnet.traces import TraceReceiver

PRICE_MILLIONTHS: Final = 250_000
SETTLE_TIMEOUT_SECONDS: Final = 120
POLL_SECONDS: Final = 0.05
EVIDENCE: Final = {
    "pullTxHash": "pulled",
    "transferTxHash": "transferred",
    "burnTxHash": "burned",
    "attestation": "attested",
    "mintTxHash": "minted",
}


async def show(folder: Path, source: str, destination: str, say: Progress) -> None:
    """Runs the demo. Raises `DevnetError` unless the chains show that the seller got the quote."""
    async with TraceReceiver() as receiver:
        options = Options(folder, networks=(source, destination), env=receiver.env, progress=say)
        stack = Stack(options)
        if family_of(source) == "evm":
            # The stock packages take seconds to import, so they load while the stack starts.
            asyncio.get_running_loop().run_in_executor(None, import_module, f"{__package__}.stock")
        async with stack:
            settlement_id = await _Sale(stack, source, destination, say).run()
        # The services sent their last spans as they stopped.
    for trace in receiver.traces_with(settlement_id):
        services = len({span.service for span in trace})
        say(f"\nTrace {trace[0].trace_id}: {len(trace)} spans from {services} services")
        for line in waterfall(trace):
            say(f"  {line}")


class _Sale:
    def __init__(self, stack: Stack, source: str, destination: str, say: Progress) -> None:
        self._stack = stack
        self._say = say
        self._source = stack.chains[source]
        self._destination = stack.chains[destination]
        self._buyer_key = self._source.genesis.buyer_keys[0]
        self._amount = PRICE_MILLIONTHS * self._source.network.units_per_millionth
        self._began = time.monotonic()

    async def run(self) -> str:
        source, destination, say = self._source, self._destination, self._say
        wallet = await destination.new_wallet()
        registration = {"wallet": wallet, "network": destination.network.id}
        merchant = await self._ask(
            f"{self._stack.admin}/merchants", self._stack.admin_token, registration
        )
        route = f"from={source.network.id}&to={destination.network.id}&amount={self._amount}"
        quote = await self._ask(f"{self._stack.gateway}/bridge/fees?{route}")
        promised, fee = int(quote["sellerReceives"]), int(quote["totalDeduction"])
        say(f"\nThe seller asks {_usdc(source, self._amount)} USDC on {source.network.name},")
        say(f"to be paid on {destination.network.name} at {wallet}.")
        say(f"Tollway quotes {_usdc(destination, promised)} after a fee of {_usdc(source, fee)}.\n")

        parties = {
            "buyer": (source, source.local.address_of(self._buyer_key)),
            "treasury": (source, source.genesis.treasury),
            "seller": (destination, wallet),
        }
        before = {name: await chain.balance(at) for name, (chain, at) in parties.items()}
        pay = self._pay_stock_seller if source.network.family == "evm" else self._pay_directly
        settlement_id = await self._follow(await pay(merchant, await self._terms(merchant)))
        after = {name: await chain.balance(at) for name, (chain, at) in parties.items()}

        say(f"\n{'USDC, read from the chains':32}{'before':>16}{'after':>16}")
        for name, (chain, _) in parties.items():
            figures = "".join(f"{_usdc(chain, at[name]):>16}" for at in (before, after))
            say(f"  {f'{name} on {chain.network.name}':30}{figures}")
        paid, received = before["buyer"] - after["buyer"], after["seller"] - before["seller"]
        if (paid, received) != (self._amount, promised):
            raise DevnetError(
                f"the buyer paid {paid} units and the seller got {received}, "
                f"not {self._amount} and {promised}"
            )
        return settlement_id

    async def _terms(self, merchant: dict[str, Any]) -> dict[str, Any]:
        network = self._source.network
        supported = await self._ask(f"{merchant['facilitatorUrl']}/supported", merchant["apiKey"])
        kind = next(kind for kind in supported["kinds"] if kind["network"] == network.id)
        extra = kind.get("extra", {})
        if isinstance(network, EvmNetwork):
            extra |= {"name": network.eip712_name, "version": network.eip712_version}
        return {
            "scheme": "exact",
            "network": network.id,
            "amount": str(self._amount),
            "asset": network.usdc,
            "payTo": merchant["facilitatorAddresses"][network.id],
            "maxTimeoutSeconds": 60,
            "extra": extra,
        }

    async def _pay_stock_seller(self, merchant: dict[str, Any], terms: dict[str, Any]) -> str:
        from tollway.devnet.demo import stock

        async with stock.seller(merchant, terms) as url:
            self._began = time.monotonic()
            self._step("paying", "the x402 package's buyer asks its FastAPI seller for /weather")
            resource, tx_hash = await stock.buy(url, terms["network"], self._buyer_key)
            self._step("served", resource)
        return tx_hash

    async def _pay_directly(self, merchant: dict[str, Any], terms: dict[str, Any]) -> str:
        self._began = time.monotonic()
        self._step("paying", "no stock SDK on this route: the demo signs, and calls Tollway itself")
        payload = await self._source.local.sign_payment(self._source.rpc, self._buyer_key, terms)
        body = {
            "x402Version": 2,
            "paymentPayload": {"x402Version": 2, "accepted": terms, "payload": payload},
            "paymentRequirements": terms,
        }
        for route, verdict in (("verify", "isValid"), ("settle", "success")):
            reply = await self._ask(
                f"{merchant['facilitatorUrl']}/{route}", merchant["apiKey"], body
            )
            if not reply[verdict]:
                raise DevnetError(f"/{route} refused the payment: {reply}")
            self._step(f"/{route}", f"{verdict}: true")
        return str(reply["transaction"])

    async def _follow(self, pull_hash: str) -> str:
        deadline, untold = time.monotonic() + SETTLE_TIMEOUT_SECONDS, dict(EVIDENCE)
        while True:
            progress = await self._ask(f"{self._stack.gateway}/bridge/status/{pull_hash}")
            for key in [key for key in untold if key in progress]:
                self._step(untold.pop(key), _shortened(progress[key]))
            if progress["status"] == "settled":
                self._step("settled", progress["settlementId"])
                return str(progress["settlementId"])
            if progress["status"] == "failed" or time.monotonic() > deadline:
                raise DevnetError(f"the payment did not settle: {progress}")
            await asyncio.sleep(POLL_SECONDS)

    async def _ask(self, url: str, token: str = "", body: object = None) -> dict[str, Any]:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        method = "POST" if body else "GET"
        async with self._stack.http.request(method, url, headers=headers, json=body) as response:
            if not response.ok:
                raise DevnetError(f"{url} answered {response.status}: {await response.text()}")
            return dict(await response.json())

    def _step(self, name: str, detail: str) -> None:
        self._say(f"  {time.monotonic() - self._began:4.1f} s  {name:12}{detail}")


def _usdc(chain: RunningChain, units: int) -> str:
    return f"{Decimal(units).scaleb(-chain.network.decimals):,f}"


def _shortened(text: str) -> str:
    return text if len(text) <= 88 else f"{text[:65]}…"
