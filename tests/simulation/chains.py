"""`Chain` and `Treasury` for the three kinds of chain, keeping the contract and no more."""

import asyncio
from typing import NamedTuple

from msgspec.structs import replace

from tests.simulation.channel_contract import is_claim, is_deposit
from tests.simulation.ledger import (
    BLOCK_SECONDS,
    FINAL_AFTER,
    STALE,
    UNAPPROVED,
    Transaction,
    approval_of,
    hash_of,
    id_of,
    kind_of,
    last_height_of,
    ticket_of,
)
from tollway.chains.evm.multicall import split
from tollway.chains.fence import is_fence
from tollway.chains.ports import (
    Depth,
    History,
    Mined,
    Movement,
    NeedsUpkeep,
    Refusal,
    Signed,
    SignedHashes,
    SignerState,
    StaleAttestation,
    Unavailable,
    Unseen,
    Void,
)
from tollway.messages.calls import Mint, Pull, Transfer, Upkeep

LIFETIME_BLOCKS = 8
MAX_PRICE = 4
MOST_LAG_BLOCKS = 12
IN_DOUBT = Unseen("no node shows how it ended")
SHARES_PULLS = "operator: shares pulls"
TOO_LARGE = "chain: a shared transaction is too large"


class Member(NamedTuple):
    """The draft of a pull that may share its transaction."""

    effect_key: str
    call: Pull


def solana_pull(payment):
    """The buyer made the transaction, so it has one hash whoever sends it."""
    last_height = last_height_of(payment)
    return Transaction(signer="fee payer", call=Pull(payment), last_height=last_height)


class Node:
    def __init__(self, ledger, process, *, treasury):
        """`treasury` is the address that it signs for, or None for the gas keys."""
        self.ledger, self.process, self.sim = ledger, process, ledger.sim
        self.network, self.treasury = ledger.network, treasury
        self.signers = self.network.gas_addresses
        # A final height that the treasury's history must reach before it is called complete.
        self._waited_for = 0

    async def ask(self):
        """Gives the height of the backend that answers this call."""
        await self.process.hop()
        if self.ledger.suffers("chain: down") or self.sim.strikes("chain: call fails"):
            raise Unavailable("no node answered")
        if self.sim.strikes("chain: throttled"):
            raise Unavailable("HTTP 429")
        return self._height()

    def _height(self):
        if self.sim.strikes("chain: backend far behind"):
            return self.ledger.height - self.sim.random.randint(3, MOST_LAG_BLOCKS)
        return self.ledger.height - 2 * self.sim.strikes("chain: node lags")

    async def answer(self, value):
        await self.process.hop()
        return value

    async def next_block(self):
        self.process.check_pulse()
        self.ledger.followers.append(block := self.sim.loop.create_future())
        await block

    async def prepare(self, effect_key, call):
        await self.ask()
        if isinstance(call, Pull) and is_claim(call.payment):
            raise Refusal("refused", "a claim is only ever found", can_heal=True)
        objection = self.ledger.objection(call, self.treasury)
        if objection == STALE:
            raise StaleAttestation(objection)
        if objection == UNAPPROVED:
            raise NeedsUpkeep(Upkeep(name=approval_of(self.treasury)))
        is_empty = self.treasury and self.ledger.suffers("treasury: no gas")
        if is_empty or self.ledger.suffers("chain: no gas"):
            raise Refusal("no_gas", "no key can pay for gas", can_heal=True)
        if objection:
            raise Refusal("refused", objection, can_heal=objection == "the token is paused")
        return await self.answer((effect_key, call))

    async def sign(self, drafts, lanes):
        height, lanes = await self.ask(), dict(lanes)
        return await self.answer([self.sign_one(*draft, lanes, height) for draft in drafts])

    def seal(self, transaction, slot=None):
        if self.treasury:
            transaction = replace(transaction, treasury=self.treasury)
        self.ledger.signed[tx_hash := hash_of(transaction)] = transaction
        signer, members = transaction.signer, len(transaction.members)
        filler = transaction.call is None and not members
        return Signed(
            tx_hash=tx_hash, raw=b"", signer=signer, slot=slot, filler=filler, members=members or 1
        )

    async def replace(self, attempt):
        await self.ask()
        old = self.ledger.signed[attempt.signed.tx_hash]
        if old.nonce is None or old.nonce < self.ledger.nonces[old.signer]:
            return None
        if (better := self.improve(old)) is None:
            return None
        signed = self.seal(better, attempt.signed.slot)
        return await self.answer(replace(signed, members=attempt.signed.members))

    def improve(self, old):
        outbid = old.price < min(self.ledger.price, MAX_PRICE)
        return replace(old, price=old.price * 2) if outbid else None

    async def broadcast(self, transactions):
        await self.ask()
        complaints = {}
        for signed in transactions:
            self.sim.checks.broadcast(signed)
            if self.sim.strikes("chain: broadcast lost", signed.tx_hash):
                continue
            if complaint := self.ledger.submit(self.ledger.signed[signed.tx_hash]):
                complaints[signed.tx_hash] = complaint
        if self.sim.strikes("chain: broadcast reply lost"):
            raise Unavailable("the node's reply was lost")
        return await self.answer(complaints)

    async def observe(self, attempts):
        height = await self.ask()
        hashes = [attempt.signed.tx_hash for attempt in attempts]
        fates = {
            a.id: self._fate(self.answering(a.signed.tx_hash, hashes), height, a.place)
            for a in attempts
        }
        return await self.answer(fates)

    def answering(self, tx_hash, asked):
        """The hash whose fate is this one's."""
        return tx_hash

    def _fate(self, tx_hash, height, place):
        ledger, final = self.ledger, height - FINAL_AFTER[self.ledger.family]
        transaction = ledger.signed[tx_hash]
        has_expired = transaction.last_height is not None and final >= transaction.last_height
        is_used = transaction.nonce is not None and any(
            (r.transaction.signer, r.transaction.nonce) == (transaction.signer, transaction.nonce)
            and r.height <= final
            for r in ledger.receipts.values()
        )
        # The node shows neither the transaction nor a history without it, landed or not.
        if self.sim.strikes("chain: null reply", tx_hash):
            return IN_DOUBT if has_expired or is_used else Unseen()
        # A filler has one receipt for all the members whose slot it takes.
        if receipt := ledger.receipts.get(id_of(tx_hash, place if transaction.members else 0)):
            return self._mined(receipt, height) or Unseen()
        if has_expired:
            return Void("it expired")
        if is_used:
            is_money = transaction.signer == transaction.treasury and transaction.call is not None
            if is_money and not isinstance(transaction.call, Upkeep):
                return IN_DOUBT
            return Void("another transaction used its nonce")
        return Unseen()

    def _mined(self, receipt, height):
        to_go = max(receipt.height + FINAL_AFTER[self.ledger.family] - height, 0)
        if receipt.height > height or (to_go and self.ledger.family == "solana"):
            return None
        is_deep = height - receipt.height + 1 >= self.ledger.answer_depth
        return Mined(
            depth=(Depth.ANSWER if is_deep else Depth.INCLUDED) if to_go else Depth.FINAL,
            proof=receipt.proof,
            failure=receipt.failure,
            final_in_seconds=to_go * BLOCK_SECONDS,
            height=receipt.height if self.ledger.family == "evm" else 0,
            block_hash=self.ledger.block_hash(receipt.height),
        )

    async def find(self, call):
        if not isinstance(call, Pull | Mint):
            return None
        return await self.answer(self._find(call, await self.ask()))

    def _find(self, call, height):
        if self.sim.strikes("chain: null reply"):
            return None
        if isinstance(call, Pull) and is_claim(call.payment):
            receipt = self.ledger.pull_of(call.payment)
            is_cited = receipt and receipt.tx_hash.encode() == call.payment.authorization
            return self._mined(receipt, height) if is_cited else None
        if receipt := self.ledger.spent.get(ticket_of(call)):
            mined = self._mined(receipt, height)
            # After a restore, it may have been sent with another charge.
            is_anothers = isinstance(call, Pull) and receipt.transaction.call != call
            if mined and (is_anothers or not mined.proof):
                return Void("it was spent on nothing") if mined.depth is Depth.FINAL else None
            return mined
        final = height - FINAL_AFTER[self.ledger.family]
        if isinstance(call, Pull) and final >= last_height_of(call.payment):
            return Void("the authorization expired")
        return None

    # Treasury

    async def opening(self):
        return History(cursor="0", balance=self.sim.opening_balances[self.treasury])

    async def history(self, cursor):
        final = max(await self.ask() - FINAL_AFTER[self.ledger.family], int(cursor))
        changes = [
            (receipt, change)
            for receipt in self.ledger.receipts.values()
            for wallet, change in receipt.moves
            if wallet == self.treasury and receipt.height <= final
        ]
        movements = [
            Movement(
                event_id=f"{r.tx_hash}:{r.place}",
                tx_hash=r.tx_hash,
                amount=change,
                counterparty=next((wallet for wallet, other in r.moves if other == -change), ""),
            )
            for r, change in changes
            if r.height > int(cursor)
        ]
        balance = (await self.opening()).balance + sum(change for _, change in changes)
        return await self.answer(History(movements=movements, cursor=str(final), balance=balance))

    async def signings(self, cursor):
        self.process.check_pulse()
        ledger = self.ledger
        if ledger.suffers("chain: down"):
            raise Unavailable("no node answered")
        if (final := self._height() - FINAL_AFTER[ledger.family]) < self._waited_for:
            raise Unavailable("the node is behind")
        found = [
            receipt
            for receipt in ledger.receipts.values()
            if receipt.transaction.treasury == self.treasury
            and int(cursor) < receipt.height <= final
        ]
        hashes, cursor = [r.tx_hash for r in found], str(found[-1].height) if found else cursor
        return SignedHashes(tx_hashes=hashes, cursor=cursor, caught_up=True)

    async def wait_out(self):
        last = self.ledger.height + LIFETIME_BLOCKS
        await asyncio.sleep((last + 1 - self.ledger.final) * BLOCK_SECONDS)
        self._waited_for = last


class Evm(Node):
    """Nonces in order, the treasury's window, fee bumps, and fillers for pulls that expired."""

    def __init__(self, ledger, process, *, treasury):
        super().__init__(ledger, process, treasury=treasury)
        if treasury:
            self.signers = (treasury,)
        self.pulls_per_transaction = 3 if self.sim.odds[SHARES_PULLS] else 1

    def can_share(self, call):
        if self.pulls_per_transaction == 1 or not isinstance(call, Pull):
            return False
        return not (kind_of(call.payment) or is_claim(call.payment) or is_deposit(call))

    async def prepare_shared(self, effect_key, call):
        return Member(*await self.prepare(effect_key, call))

    async def sign(self, drafts, lanes):
        height, lanes, signed = await self.ask(), dict(lanes), {}
        members = [draft for draft in drafts if isinstance(draft, Member)]
        for group in split(members, self.pulls_per_transaction):
            if len(group) > 1:
                self.sim.reach("shared: signed")
                pulls = tuple(member.call for member in group)
                signed |= dict.fromkeys(group, self.sign_one("", None, lanes, height, pulls))
        return await self.answer(
            [signed.get(d) or self.sign_one(*d, lanes, height) for d in drafts]
        )

    def sign_one(self, effect_key, call, lanes, height, members=()):
        ledger = self.ledger
        signer = ledger.sender_for(call) or min(self.signers, key=lambda key: lanes[key].next_slot)
        lane, used = lanes[signer], ledger.nonces[signer]
        is_move = isinstance(call, Transfer) and call.recipient in self.network.treasury_addresses
        if is_fence(call):
            final = height - FINAL_AFTER[ledger.family]
            receipts = ledger.receipts.values()
            used = sum(r.transaction.signer == signer and r.height <= final for r in receipts)
        elif self.treasury and not is_move and ledger.pending_nonce(signer) > lane.next_slot:
            raise Refusal("treasury_ahead", "the treasury is ahead of the journal", can_heal=True)
        elif self.treasury and lane.open_slots >= self.network.fence_size:
            self.sim.reached["sender: the treasury's window is full"] += 1
            return None
        nonce = max(lane.next_slot, used)
        lanes[signer] = SignerState(nonce + 1, lane.open_slots + 1)
        return self.seal(Transaction(signer=signer, call=call, nonce=nonce, members=members), nonce)

    def improve(self, old):
        pulls = [old.call] if isinstance(old.call, Pull) else old.members
        has_expired = all(self.ledger.height >= last_height_of(pull.payment) for pull in pulls)
        if pulls and (has_expired or (old.members and self.sim.strikes(TOO_LARGE))):
            return replace(old, call=None, members=(), price=old.price * 2)
        return super().improve(old)

    async def final_height(self):
        height = await self.ask()
        # A node that has just synced tags its newest block as final.
        lag = 0 if self.sim.strikes("chain: final tag too new") else FINAL_AFTER["evm"]
        return await self.answer(height - lag)

    async def standing(self, blocks):
        height, hash_at = await self.ask(), self.ledger.block_hash
        shown = {b for b in blocks if b.height <= height and b.hash == hash_at(b.height)}
        return await self.answer(shown)

    async def wait_out(self):
        """Nothing expires, so the guard fences the nonces."""


class Solana(Node):
    """No turns and no bumps: a transaction lands or expires."""

    def sign_one(self, effect_key, call, lanes, height):
        if isinstance(call, Pull):
            return self.seal(solana_pull(call.payment))
        last_height = height + LIFETIME_BLOCKS
        signer = self.signers[0]
        return self.seal(
            Transaction(signer=signer, call=call, last_height=last_height, memo=effect_key)
        )


class Stellar(Node):
    """One transaction at a time on each channel, inside time bounds."""

    def sign_one(self, effect_key, call, lanes, height):
        channel = next((name for name in self.signers if not lanes[name].open_slots), None)
        if channel is None:
            return None
        lane = lanes[channel]
        lanes[channel] = replace(lane, open_slots=1)
        transaction = Transaction(
            signer=channel,
            call=call,
            nonce=self.ledger.nonces[channel],
            last_height=height + LIFETIME_BLOCKS,
            memo=str(lane.next_slot),
        )
        return self.seal(transaction, lane.next_slot)

    def answering(self, tx_hash, asked):
        """A bump wraps what was signed, so one that a restore forgot is found under that hash."""
        inner = replace(self.ledger.signed[tx_hash], price=1)
        if hash_of(inner) != tx_hash:
            return tx_hash
        forgotten = (
            receipt.tx_hash
            for receipt in self.ledger.receipts.values()
            if receipt.tx_hash not in asked and replace(receipt.transaction, price=1) == inner
        )
        return next(forgotten, tx_hash)


NODES = {"evm": Evm, "solana": Solana, "stellar": Stellar}
