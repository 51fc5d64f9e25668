"""Sends calls through channel accounts.

A ledger takes one transaction per source account, so each gas key is a channel that carries one
transaction at a time. A slot is our own count of a channel's uses, not its sequence number.
"""

import asyncio
from base64 import b64decode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Final, assert_never

from cachetools import TTLCache
from msgspec import Struct, convert, structs
from stellar_sdk import TimeBounds, xdr

from tollway.chains.ports import (
    Attempt,
    DeliveredBurn,
    Keys,
    Mined,
    Misconfigured,
    NeedsUpkeep,
    Refusal,
    Signed,
    SignerState,
    StaleAttestation,
    TransactionStatus,
    Unavailable,
    Void,
    for_new_work,
)
from tollway.chains.stellar import addresses, calls, cctp, entries, errors, transactions
from tollway.chains.stellar.allowance import UPKEEP_PREFIX, Allowance
from tollway.chains.stellar.keys import Envelope, Signers
from tollway.chains.stellar.node import Node
from tollway.chains.stellar.observer import AttemptNotes, Observer
from tollway.chains.stellar.replies import Account, LedgerSpan
from tollway.chains.stellar.schemes.exact import Authorization
from tollway.chains.stellar.settings import StellarNetwork
from tollway.chains.stellar.transactions import BUMP_FACTOR, MIN_BID, Invocation
from tollway.messages.calls import Burn, Call, Mint, Pull, Transfer, Upkeep

MAX_WAIT_SECONDS: Final = 5
# A draft that waits for a channel is simulated again after this many ledgers.
DRAFT_LEDGERS: Final = 3
MAX_WAITING_DRAFTS: Final = 10_000


class Draft(Struct, frozen=True, kw_only=True):
    effect_key: str
    call: Call
    invocation: Invocation
    resources: xdr.SorobanTransactionData
    simulated_at: int
    # The last ledger in which the call can succeed, if it has one.
    last_ledger: int | None

    def outlives(self, ledger: int) -> bool:
        return self.last_ledger is None or self.last_ledger > ledger


class _Built(Struct, frozen=True):
    """An envelope, and what is stored beside it once it has its signatures."""

    envelope: Envelope
    channel: str
    slot: int | None
    notes: AttemptNotes

    def signed(self) -> Signed:
        return Signed(
            tx_hash=self.envelope.hash_hex(),
            raw=b64decode(self.envelope.to_xdr()),
            signer=self.channel,
            slot=self.slot,
            notes=structs.asdict(self.notes),
        )


class StellarChain:
    def __init__(self, network: StellarNetwork, node: Node, keys: Keys) -> None:
        self._network = network
        self._node = node
        self._observer = Observer(network, node)
        self._signers = Signers(network, keys)
        self._ledger = 0
        self._waiting: TTLCache[str, Draft] = TTLCache(
            MAX_WAITING_DRAFTS, DRAFT_LEDGERS * network.block_seconds
        )

    @property
    def signers(self) -> Sequence[str]:
        return self._signers.channels

    async def next_block(self) -> None:
        self._ledger = (await self._node.span_after(self._ledger, MAX_WAIT_SECONDS)).latest_ledger

    async def prepare(self, effect_key: str, call: Call) -> Draft:
        if (waiting := self._waiting.pop(effect_key, None)) and waiting.call == call:
            return waiting
        invocation, last_ledger = await self._invocation(call)
        simulation = await self._node.simulate(invocation)
        if simulation.error:
            raise await self._obstacle(call, simulation.error)
        draft = Draft(
            effect_key=effect_key,
            call=call,
            invocation=invocation,
            resources=simulation.resources,
            simulated_at=simulation.latest_ledger,
            last_ledger=last_ledger,
        )
        if not draft.outlives(simulation.latest_ledger):
            if isinstance(call, Mint):
                raise StaleAttestation("the attestation expires with the next ledger")
            raise Refusal("authorization_expired", "the authorization has expired")
        fee, limit = draft.resources.resource_fee.int64, self._network.max_resource_fee_stroops
        if isinstance(call, Pull):
            limit = self._network.max_pull_fee_stroops
        if fee > limit:
            detail = f"the call would cost {fee} stroops; the limit is {limit}"
            raise Refusal("fee_above_limit", detail, can_heal=True)
        return draft

    async def _invocation(self, call: Call) -> tuple[Invocation, int | None]:
        network = self._network
        match call:
            case Pull(payment):
                self._node.has_closed(payment.anchor)
                return calls.pull(payment), Authorization.behind(payment).expiration
            case Transfer(recipient=recipient, amount=amount):
                return calls.transfer(network, recipient, amount), None
            case Burn():
                if call.amount % network.units_per_millionth:
                    raise Refusal("invalid_amount", "CCTP cannot carry a seventh decimal")
                return calls.burn(network, call), None
            case Mint():
                expiration = cctp.message_of(network, call).expiration_block
                return calls.mint(network, call), expiration - 1 if expiration else None
            case Upkeep(name=name):
                if not name.startswith(UPKEEP_PREFIX):
                    raise Refusal("unknown_chore", f"Stellar has no chore named {name}")
                until = (await self._node.span()).latest_ledger + network.allowance_ledgers
                return calls.approve(network, calls.MAX_AMOUNT, until), None
            case _:
                assert_never(call)

    async def _obstacle(self, call: Call, error: str) -> Exception:
        if errors.host_error(error) == errors.FROZEN and (whose := await self._frozen_in(call)):
            refusal = errors.refusal(error)
            detail = f"{refusal.detail}: the USDC trustline of {whose}"
            return Refusal(refusal.code, detail, can_heal=True)
        if not isinstance(call, Burn) or errors.host_error(error) != errors.NO_ALLOWANCE:
            return errors.refusal(error)
        allowance = await Allowance.read(self._network, self._node)
        if allowance.covers(call.amount):
            return Unavailable("the allowance has only just arrived")
        return NeedsUpkeep(allowance.renewal(self._network))

    async def _frozen_in(self, call: Call) -> str | None:
        """Reads which of the call's parties the issuer has frozen, since its error does not say."""
        parties = {}
        if isinstance(call, Transfer | Burn):
            parties["the treasury"] = self._network.treasury
        if isinstance(call, Transfer | Mint):
            account = addresses.base(call.recipient if isinstance(call, Transfer) else call.wallet)
            if addresses.is_account(account):
                parties[account] = account
        with suppress(Unavailable):
            for name, account in parties.items():
                line, _ = await self._node.trustline(account)
                if line and not entries.is_authorized(line):
                    return name
        return None

    async def sign(
        self, drafts: Sequence[Draft], lanes: Mapping[str, SignerState]
    ) -> Sequence[Signed | None]:
        if drafts and not self.signers:
            raise Misconfigured(f"{self._network.id}: set gasKeys, to send transactions")
        channels = self._signers.working(for_new_work(self.signers, lanes))
        free = [name for name in channels if not lanes.get(name, SignerState()).open_slots]
        built = await self._assign(drafts, free, lanes) if free and drafts else {}
        # The time bounds are already fixed, so a slow key cannot make a transaction last longer.
        await self._signers.sign([each.envelope for each in built.values()])
        # A fresh draft that got no channel is kept, to save a simulation.
        for number, draft in enumerate(drafts):
            fresh = self._ledger - draft.simulated_at < DRAFT_LEDGERS
            if number not in built and fresh and draft.outlives(self._ledger + 1):
                self._waiting[draft.effect_key] = draft
        return [built[n].signed() if n in built else None for n in range(len(drafts))]

    async def _assign(
        self, drafts: Sequence[Draft], free: Sequence[str], lanes: Mapping[str, SignerState]
    ) -> dict[int, _Built]:
        """The envelopes of the drafts that get a free channel, by their positions in `drafts`."""
        accounts = await self._node.accounts(free)
        span, going_bid = await asyncio.gather(self._node.newest_span(), self._node.going_bid())
        self._ledger = max(self._ledger, span.latest_ledger)
        bid = min(max(going_bid, MIN_BID), self._network.max_bid_stroops)
        fees = [bid + draft.resources.resource_fee.int64 for draft in drafts]
        most = max((account.spendable for account in accounts.values()), default=0)
        if most < min(fees) and len(free) == len(for_new_work(self.signers, lanes)):
            raise Unavailable(
                f"no gas account of {self._network.id} has the XLM for a fee of {min(fees)} "
                "stroops above its reserve"
            )
        # Pullers, minters and burners share the channels. Each starts from a different one.
        idle = sorted(
            accounts, key=lambda n: sha256(f"{drafts[0].effect_key}{n}".encode()).digest()
        )
        built: dict[int, _Built] = {}
        for number, (draft, fee) in enumerate(zip(drafts, fees, strict=True)):
            name = next((name for name in idle if accounts[name].spendable >= fee), None)
            if name and draft.outlives(span.latest_ledger):
                idle.remove(name)
                slot = lanes.get(name, SignerState()).next_slot
                built[number] = self._build(draft, name, accounts[name], slot, span, bid)
        return built

    def _build(
        self, draft: Draft, channel: str, account: Account, slot: int, span: LedgerSpan, bid: int
    ) -> _Built:
        notes = AttemptNotes(
            sequence=account.sequence + 1,
            # By the chain's clock, so that no machine's own can stretch what `wait_out` waits for.
            max_time=span.latest_ledger_close_time + self._network.lifetime_seconds,
            signed_after=span.latest_ledger,
            bid=bid,
        )
        envelope = transactions.build(
            draft.invocation,
            self._network.passphrase,
            source=channel,
            sequence=notes.sequence,
            bid=bid,
            resources=draft.resources,
            # The slot, as a time long past, keeps equal transfers apart even if a lagging node
            # gives both one sequence number. A contract call can have no memo.
            bounds=TimeBounds(slot, notes.max_time),
        )
        return _Built(envelope, channel, slot, notes)

    async def replace(self, attempt: Attempt) -> Signed | None:
        signed = attempt.signed
        # A bumped burn has two hashes, and Circle does not say which one Iris knows. So a burn
        # that bid too little runs out, and the next one bids afresh.
        if isinstance(attempt.call, Burn) or not signed.raw or signed.signer not in self.signers:
            return None
        notes = convert(signed.notes, AttemptNotes)
        wanted = max(notes.bid * BUMP_FACTOR, await self._node.going_bid())
        bid = min(wanted, self._network.max_bid_stroops)
        if bid <= notes.bid:
            return None
        bump = transactions.build_fee_bump(signed.raw, self._network.passphrase, signed.signer, bid)
        await self._signers.sign([bump])
        return _Built(bump, signed.signer, signed.slot, structs.replace(notes, bid=bid)).signed()

    async def broadcast(self, transactions: Sequence[Signed]) -> Mapping[str, str]:
        sendable = [signed for signed in transactions if signed.raw]
        complaints = await self._node.send([signed.raw for signed in sendable])
        return {
            signed.tx_hash: complaint
            for signed, complaint in zip(sendable, complaints, strict=True)
            if complaint
        }

    async def observe(self, attempts: Sequence[Attempt]) -> Mapping[str, TransactionStatus]:
        return await self._observer.observe(attempts)

    async def find(self, call: Call) -> Mined | Void | None:
        return await self._observer.find(call)

    async def due_upkeep(self, burns: Sequence[DeliveredBurn]) -> Sequence[Upkeep]:
        allowance = await Allowance.read(self._network, self._node)
        return [allowance.renewal(self._network)] if allowance.is_ageing(self._network) else []
