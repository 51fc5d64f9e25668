"""Solana for the sender.

There are no nonces and no fee bumps: the same bytes go out until they land or their blockhash
expires, and only then is anything signed anew.
"""

import asyncio
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Final

import msgspec
from cachetools import TTLCache

from tollway.chains.ports import (
    Attempt,
    DeliveredBurn,
    Keys,
    Mined,
    Misconfigured,
    Refusal,
    Signed,
    SignerState,
    TransactionStatus,
    Void,
    for_new_work,
)
from tollway.chains.remote_signer import working
from tollway.chains.solana import errors
from tollway.chains.solana.addresses import Addresses
from tollway.chains.solana.calls import Planner
from tollway.chains.solana.keys import Signers, address_of, fee_payer_of
from tollway.chains.solana.node import Node
from tollway.chains.solana.observer import Observer
from tollway.chains.solana.schemes.exact import check_stored
from tollway.chains.solana.settings import SolanaNetwork
from tollway.chains.solana.transactions import (
    MAX_BYTES,
    TransactionPlan,
    sign_all,
    unit_limit,
    unit_price,
    unsigned_pull,
)
from tollway.messages.calls import Call, Mint, Pull, Upkeep

PRICE_AGE_SECONDS: Final = 5
# Under a rate limit, looks at what has landed must leave calls for sending.
SCARCE_POLL_SECONDS: Final = 1

# The buyer has fixed every byte of a pull.
Draft = TransactionPlan | Pull


class SolanaChain:
    def __init__(self, network: SolanaNetwork, node: Node, keys: Keys) -> None:
        self._network = network
        self._ours = Addresses.of(network)
        self._node = node
        try:
            self._signers = Signers(keys, self._ours)
        except Misconfigured as error:
            raise Misconfigured(f"{network.id}: {error}") from None
        self._planner = Planner(network, node, self._signers)
        self._observer = Observer(network, node, self._signers)
        self._prices: TTLCache[str, int] = TTLCache(maxsize=1, ttl=PRICE_AGE_SECONDS)

    @property
    def signers(self) -> Sequence[str]:
        return list(map(str, self._signers.gas))

    async def next_block(self) -> None:
        # Blocks come so fast that asking for the height would cost as much as observing.
        least = SCARCE_POLL_SECONDS if self._node.rpc.is_rate_limited else 0
        await asyncio.sleep(max(self._network.block_seconds, least))

    async def prepare(self, effect_key: str, call: Call) -> Draft:
        if isinstance(call, Pull):
            self._signers.fee_payer(call.payment)
            check_stored(call.payment, self._network, self._ours)
            raw = call.payment.authorization
            simulation = await self._node.simulate(raw, any_blockhash=False)
            if simulation.err is not None:
                # It passed at its anchor. A backend from before then must not fail it.
                simulation = await self._node.simulate_since(raw, call.payment.anchor)
            if simulation.err is not None:
                raise errors.pull_refusal(simulation)
            return call
        plan = await self._planner.plan(effect_key, call)
        if len(raw := plan.unsigned()) > MAX_BYTES:
            detail = f"the transaction has {len(raw)} bytes, over the limit of {MAX_BYTES}"
            raise Refusal("transaction_too_large", detail)
        simulation = await self._node.simulate(raw, any_blockhash=True)
        if simulation.err is not None:
            raise errors.refusal(call, simulation)
        return msgspec.structs.replace(plan, units=unit_limit(simulation.units_consumed))

    async def sign(
        self, drafts: Sequence[Draft], lanes: Mapping[str, SignerState]
    ) -> Sequence[Signed | None]:
        names = self.signers
        keys = dict(zip(names, self._signers.gas.values(), strict=True))
        failing = set(names) - set(working(names, keys))
        retired = set(names) - set(working(for_new_work(names, lanes), keys))
        self._planner.retired = retired
        # A mint is planned before the journal is read. The next round gives it another key.
        # A pull can have no other, so it waits until a probe shows that its key is back.
        are_usable = [
            str(fee_payer_of(d.payment)) not in failing
            if isinstance(d, Pull)
            else str(address_of(d.signers[0])) not in retired
            for d in drafts
        ]
        signed = iter(await self._sign(list(compress(drafts, are_usable))))
        return [next(signed) if is_usable else None for is_usable in are_usable]

    async def _sign(self, drafts: Sequence[Draft]) -> Sequence[Signed]:
        unsigned, terms = [], None
        for draft in drafts:
            if isinstance(draft, Pull):
                fee_payer = self._signers.fee_payer(draft.payment)
                unsigned.append(unsigned_pull(draft.payment, fee_payer))
            else:
                terms = terms or (await self._node.blockhash(), await self._price())
                (blockhash, last_height), price = terms
                unsigned.append(draft.compile(blockhash, last_height, price))
        return await sign_all(unsigned)

    async def _price(self) -> int:
        if (price := self._prices.get("price")) is None:
            # Every burn on the network writes the mint, and every payment the treasury's account.
            recent = await self._node.recent_prices([self._ours.usdc, self._ours.treasury_tokens])
            price = self._prices["price"] = unit_price(recent, self._network)
        return price

    async def replace(self, attempt: Attempt) -> Signed | None:
        # A second transaction would replace nothing: both could land.
        return None

    async def broadcast(self, transactions: Sequence[Signed]) -> Mapping[str, str]:
        known = [each for each in transactions if each.raw]
        complaints = await self._node.send([each.raw for each in known])
        return {each.tx_hash: text for each, text in zip(known, complaints, strict=True) if text}

    async def observe(self, attempts: Sequence[Attempt]) -> Mapping[str, TransactionStatus]:
        return await self._observer.observe(attempts)

    async def find(self, call: Call) -> Mined | Void | None:
        match call:
            case Pull():
                return await self._observer.find_pull(call)
            case Mint():
                return await self._observer.find_mint(call)
            case _:
                return None

    async def due_upkeep(self, burns: Sequence[DeliveredBurn]) -> Sequence[Upkeep]:
        return await self._planner.due_upkeep(burns)
