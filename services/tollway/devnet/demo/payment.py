"""The demo's story: register a seller, pay, follow the money, and ask the chains."""

import asyncio
import time
from decimal import Decimal
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from tollway.chains.channels import contract_address
from tollway.chains.evm.settings import EvmNetwork
from tollway.devnet.cache import Progress
from tollway.devnet.chains import RunningChain, family_of
from tollway.devnet.demo.deals import DEALS, Deal
from tollway.devnet.demo.waterfall import waterfall
from tollway.devnet.errors import DevnetError
from tollway.devnet.stack import Options, Stack
from tollway.devnet.traces import TraceReceiver

if TYPE_CHECKING:
    from tollway.devnet.demo.stock import Shop

PRICE_MILLIONTHS: Final = DEALS["exact"].price
SETTLE_TIMEOUT_SECONDS: Final = 120
POLL_SECONDS: Final = 0.05
EVIDENCE: Final = {
    "pullTxHash": "pulled",
    "transferTxHash": "transferred",
    "burnTxHash": "burned",
    "attestation": "attested",
    "mintTxHash": "minted",
}


async def show(
    folder: Path, source: str, destination: str, say: Progress, scheme: str = "exact"
) -> None:
    """Runs the demo. Raises `DevnetError` unless the chains show that the seller got the quote."""
    if scheme != "exact" and family_of(source) != "evm":
        raise DevnetError(f"--scheme {scheme} needs an EVM network for --from")
    async with TraceReceiver() as receiver:
        options = Options(folder, networks=(source, destination), env=receiver.env, progress=say)
        stack = Stack(options)
        if family_of(source) == "evm":
            # The stock packages take seconds to import, so they load while the stack starts.
            asyncio.get_running_loop().run_in_executor(None, import_module, f"{__package__}.stock")
        async with stack:
            settlement_id = await _Sale(stack, source, destination, DEALS[scheme], say).run()
        # The services sent their last spans as they stopped.
    for trace in receiver.traces_with(settlement_id):
        services = len({span.service for span in trace})
        say(f"\nTrace {trace[0].trace_id}: {len(trace)} spans from {services} services")
        for line in waterfall(trace):
            say(f"  {line}")


class _Sale:
    def __init__(
        self, stack: Stack, source: str, destination: str, deal: Deal, say: Progress
    ) -> None:
        self._stack = stack
        self._deal = deal
        self._say = say
        self._source = stack.chains[source]
        self._destination = stack.chains[destination]
        self._buyer_key = self._source.genesis.buyer_keys[0]
        self._amount = deal.total * self._source.network.units_per_millionth
        # Whose balances are shown, and those balances at each moment.
        self._parties: dict[str, tuple[RunningChain, str]] = {}
        self._balances: dict[str, dict[str, int]] = {}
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
        say(f"\nThe seller asks {self._offer()} on {source.network.name},")
        say(f"to be paid on {destination.network.name} at {wallet}.")
        net = f"{_usdc(destination, promised)} after a fee of {_usdc(source, fee)}"
        say(f"Tollway quotes {net}, on a sale of {self._priced(self._deal.total)}.\n")

        escrow = (
            {"channel": (source, contract_address(source.network))} if self._deal.deposit else {}
        )
        self._parties = {
            "buyer": (source, source.local.address_of(self._buyer_key)),
            **escrow,
            "treasury": (source, source.genesis.treasury),
            "seller": (destination, wallet),
        }
        before = await self._read_balances("before")
        settlement_id = await self._follow(await self._pay(merchant, await self._terms(merchant)))
        after = await self._read_balances("after")

        say(f"\n{'USDC, read from the chains':32}{''.join(f'{at:>16}' for at in self._balances)}")
        for name, (chain, _) in self._parties.items():
            figures = "".join(f"{_usdc(chain, at[name]):>16}" for at in self._balances.values())
            say(f"  {f'{name} on {chain.network.name}':30}{figures}")
        paid, received = before["buyer"] - after["buyer"], after["seller"] - before["seller"]
        if (paid, received) != (self._amount, promised):
            raise DevnetError(
                f"the buyer paid {paid} units and the seller got {received}, "
                f"not {self._amount} and {promised}"
            )
        return settlement_id

    def _offer(self) -> str:
        deal, price = self._deal, self._priced(self._deal.price)
        if deal.deposit:
            return f"{price} for each of {deal.requests} requests, through a channel"
        if deal.charge != deal.price:
            return f"up to {price}, by use,"
        return f"{price} through Permit2" if deal.by_permit2 else price

    def _priced(self, millionths: int) -> str:
        units = millionths * self._source.network.units_per_millionth
        return f"{_usdc(self._source, units)} USDC"

    async def _read_balances(self, moment: str) -> dict[str, int]:
        parties = self._parties.items()
        self._balances[moment] = {name: await chain.balance(at) for name, (chain, at) in parties}
        return self._balances[moment]

    async def _terms(self, merchant: dict[str, Any]) -> dict[str, Any]:
        network = self._source.network
        supported = await self._ask(f"{merchant['facilitatorUrl']}/supported", merchant["apiKey"])
        kinds = {(kind["network"], kind["scheme"]): kind for kind in supported["kinds"]}
        if (kind := kinds.get((network.id, self._deal.scheme))) is None:
            raise DevnetError(f"/supported lacks {self._deal.scheme} on {network.name}")
        extra = kind.get("extra", {})
        if isinstance(network, EvmNetwork):
            extra |= {"name": network.eip712_name, "version": network.eip712_version}
        return {
            "scheme": self._deal.scheme,
            "network": network.id,
            "amount": str(self._deal.price * network.units_per_millionth),
            "asset": network.usdc,
            "payTo": merchant["facilitatorAddresses"][network.id],
            "maxTimeoutSeconds": 60,
            "extra": extra,
        }

    async def _pay(self, merchant: dict[str, Any], terms: dict[str, Any]) -> str:
        """Gives the hash by which the settlement is known."""
        if self._source.network.family != "evm":
            return await self._pay_directly(merchant, terms)
        from tollway.devnet.demo import stock

        async with (
            stock.open_shop(merchant, terms, self._deal) as shop,
            stock.buyer(terms["network"], self._buyer_key, self._source.url) as buyer,
        ):
            self._began = time.monotonic()
            self._step("paying", "the x402 package's buyer asks its FastAPI seller for /weather")
            resource, tx_hash = await stock.purchase(buyer, shop.url)
            if self._deal.deposit:
                self._step("deposited", f"{self._priced(self._deal.deposit)} in {tx_hash}")
                rest = range(1, self._deal.requests)
                free = sum([not (await stock.purchase(buyer, shop.url))[1] for _ in rest])
                self._step("served", f"{self._deal.requests} times, {free} by a voucher alone")
                await self._read_balances("served")
                return await self._close_channel(shop)
            is_metered = self._deal.charge != self._deal.price
            metered = f", and charged {self._priced(self._deal.charge)}" if is_metered else ""
            self._step("served", resource + metered)
        return tx_hash

    async def _close_channel(self, shop: "Shop") -> str:
        try:
            [claim] = await shop.channels.claim()
            self._step("claimed", f"{self._priced(self._deal.total)} in {claim.transaction}")
            self._step("swept", (await shop.channels.settle()).transaction)
            await self._until_credited()
            [refund] = await shop.channels.refund()
        except RuntimeError as error:
            raise DevnetError(f"the seller's channel manager failed: {error}") from None
        unspent = self._priced(self._deal.deposit - self._deal.total)
        self._step("refunded", f"{unspent} in {refund.transaction}")
        return claim.transaction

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
        if self._deal.deposit:
            del untold["pullTxHash"]  # It is the claim.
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

    async def _until_credited(self) -> None:
        deadline = time.monotonic() + SETTLE_TIMEOUT_SECONDS
        url, token = f"{self._stack.admin}/settlements", self._stack.admin_token
        while not any("pullTxHash" in each for each in (await self._ask(url, token))["items"]):
            if time.monotonic() > deadline:
                raise DevnetError("the claim was not credited")
            await asyncio.sleep(POLL_SECONDS)
        self._step("credited", "the claim is final, and Tollway owes it to the seller")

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
