"""Finds out what a treasury's unknown transactions did, and what in the journal they match."""

import re
from collections.abc import Sequence
from typing import Final, Literal

from msgspec import Struct

from tollway.chains.network import Network
from tollway.chains.ports import Outflow, Treasury, Unavailable
from tollway.config.settings import Settings
from tollway.messages.calls import Burn, Proof, Transfer
from tollway.messages.steps import Step
from tollway.saga.commands import task_for
from tollway.saga.merchants import Merchant
from tollway.saga.records import Payout, Purpose, Saga
from tollway.store import halts
from tollway.store.database import Database
from tollway.store.rosters import listed_as, same_address

MAX_CANDIDATES: Final = 200
MAX_NAMED: Final = 5


class Match(Struct, frozen=True, kw_only=True, rename="camel"):
    kind: Literal["payout", "refund"]
    id: str
    merchant_id: str | None
    # Its saga already names this very transaction.
    certain: bool


class UnknownOutflow(Struct, frozen=True, kw_only=True, rename="camel"):
    tx_hash: str
    amount: str
    recipient: str
    burn: bool
    matches: list[Match]
    # The merchants whose wallet it paid.
    merchants: list[str]
    # Payouts and settlements that the journal would still send, and that could be the same money.
    at_risk: list[str]
    # It paid another of the network's treasuries.
    is_move: bool = False
    # Payments by its recipient, of which it could have refunded a part.
    part_of: list[str] = []


def sole_match(matches: Sequence[Match]) -> Match | None:
    """Returns the match to take, or None if there is none or the choice would matter."""
    # Equal payouts of one merchant are as good as one: whichever is left is paid later.
    best = [match for match in matches if match.certain] or matches
    return best[0] if len({(match.kind, match.merchant_id) for match in best}) == 1 else None


def is_burn(outflow: Outflow) -> bool:
    return re.fullmatch(r"[0-9a-f]{64}", outflow.recipient) is not None


def outgoing(saga: Saga) -> tuple[Step, Transfer | Burn]:
    """Returns the step by which a saga's money leaves the treasury, and its call."""
    step = Step.REFUND
    if isinstance(saga, Payout):
        step = Step.BURN if saga.bridged else Step.TRANSFER
    call = task_for(saga, step)
    assert isinstance(call, Transfer | Burn)
    return step, call


def outgoing_hash(saga: Saga) -> str | None:
    if isinstance(saga, Payout):
        return saga.departure.tx_hash if saga.departure else None
    return saga.refund_tx


def _match(saga: Saga, *, certain: bool) -> Match:
    is_payout = isinstance(saga, Payout) and saga.purpose is not Purpose.REFUND
    kind: Literal["payout", "refund"] = "payout" if is_payout else "refund"
    return Match(kind=kind, id=saga.id, merchant_id=saga.merchant_id, certain=certain)


class OutflowMatcher:
    """Matches the unknown outflows of `network.treasury` to sagas. It caches final answers."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        network: Network,
        treasury: Treasury,
        tag: str = "",
    ) -> None:
        self.tag = tag
        self.settings = settings
        self.database = database
        self.network = network
        self._treasury = treasury
        self._outflows: dict[str, Outflow] = {}
        self._proofs: dict[tuple[str, Transfer | Burn], Proof | None] = {}

    async def outflow(self, tx_hash: str) -> Outflow:
        if tx_hash not in self._outflows:
            if (outflow := await self._treasury.outflow(tx_hash)) is None:
                raise Unavailable(f"the node of {self.network.id} does not show {tx_hash} as final")
            self._outflows[tx_hash] = outflow
        return self._outflows[tx_hash]

    async def prove(self, tx_hash: str, call: Transfer | Burn) -> Proof | None:
        """Returns a proof if the call is all that the transaction did with the treasury's USDC."""
        if call.amount != (await self.outflow(tx_hash)).amount:
            return None
        if (tx_hash, call) not in self._proofs:
            self._proofs[tx_hash, call] = await self._treasury.prove(tx_hash, call)
        return self._proofs[tx_hash, call]

    async def paid(self, tx_hash: str, merchant: Merchant) -> Proof | None:
        amount = (await self.outflow(tx_hash)).amount
        if not amount or (destination := self.settings.networks.get(merchant.network)) is None:
            return None
        if merchant.network == self.network.id:
            return await self.prove(tx_hash, Transfer(recipient=merchant.wallet, amount=amount))
        burn = Burn(amount=amount, destination_domain=destination.domain, target=merchant.target)
        return await self.prove(tx_hash, burn)

    def may_have_sent(self, saga: Saga) -> bool:
        sender = saga.treasury if isinstance(saga, Payout) else None
        return sender is None or same_address(saga.network, sender, self.network.treasury)

    async def successor_paid(self, tx_hash: str) -> str | None:
        """Returns the other treasury of ours that the transaction paid, if it paid one."""
        return listed_as(self.network, (await self.outflow(tx_hash)).recipient)

    async def credited_to(self, tx_hash: str) -> Saga | None:
        """Returns the saga whose stored proof is this transaction's event.

        A Stellar fee bump that lands also shows under the hash that it wraps, which may be void.
        """
        if (found := await halts.proven(self.database, self.network.id, tx_hash)) is None:
            return None
        saga, event_id = found
        proof = await self.prove(tx_hash, outgoing(saga)[1])
        return saga if proof and proof.event_id == event_id else None

    async def matches(self, tx_hash: str) -> list[Match]:
        if credited := await self.credited_to(tx_hash):
            return [_match(credited, certain=True)]
        outflow = await self.outflow(tx_hash)
        return [
            _match(saga, certain=outgoing_hash(saga) is not None)
            for saga in await halts.unproven(
                self.database, self.network.id, outflow, MAX_CANDIDATES
            )
            if self.may_have_sent(saga)
            and (proof := await self.prove(tx_hash, outgoing(saga)[1]))
            and outgoing_hash(saga) in (None, proof.tx_hash)
            and not await halts.has_lost_member(self.database, saga)
        ]

    async def describe(self, tx_hash: str) -> UnknownOutflow:
        outflow = await self.outflow(tx_hash)
        matches, payees, debts, payments = [], [], [], []
        if outflow.amount:
            matches = await self.matches(tx_hash)
            payees = await halts.payees(self.database, MAX_CANDIDATES, outflow.recipient)
            debts = await halts.debts(self.database, self.network.id, outflow, MAX_NAMED)
            payments = await halts.partly_refunded(
                self.database, self.network.id, outflow, MAX_NAMED
            )
        return UnknownOutflow(
            tx_hash=tx_hash,
            amount=str(outflow.amount),
            recipient=outflow.recipient,
            burn=is_burn(outflow),
            matches=matches,
            merchants=[payee.id for payee in payees if await self.paid(tx_hash, payee)],
            at_risk=[debt.id for debt in debts if debt.alike],
            is_move=await self.successor_paid(tx_hash) is not None,
            part_of=payments,
        )
