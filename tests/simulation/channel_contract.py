"""The channel contract on one chain, with its storage as each block left it.

Signatures are not modelled: whoever has seen a call can send it, or any part of it.
"""

from functools import cache
from hashlib import sha256

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tollway.messages.calls import Payment, Pull, Upkeep
from tollway.saga.channels.calls import ChannelRefund, Claim, Sweep
from tollway.saga.channels.contract import ChannelState, Claimed

CONTRACT = "contract"
CLAIM_PREFIX = "channel:"
_CALL_PREFIX = "channel:"


class StartWithdrawal(Struct, frozen=True, tag=True):
    channel_id: str
    amount: int


class EndWithdrawal(Struct, frozen=True, tag=True):
    channel_id: str


class Storage(Struct):
    states: dict[str, ChannelState] = {}
    # By receiver.
    claimed: dict[str, int] = {}
    swept: dict[str, int] = {}

    def of(self, channel_id):
        return self.states.get(channel_id) or ChannelState()

    def unswept(self, receiver):
        return self.claimed.get(receiver, 0) - self.swept.get(receiver, 0)

    def change(self, channel_id, **changes):
        self.states[channel_id] = replace(self.of(channel_id), **changes)


class Version(Struct):
    """What one transaction did, and the storage that it left."""

    height: int
    storage: Storage
    tx_hash: str = ""
    work: object = None
    claims: list[Claimed] = []
    moves: list[tuple[str, int]] = []


class Revert(Exception):
    pass


@cache
def id_of(config):
    return "0x" + sha256(repr(config).encode()).hexdigest()[:8]


def call_for(work, name=_CALL_PREFIX):
    return Upkeep(name=name, data=msgspec.json.encode(work))


_decode = msgspec.json.Decoder(
    Claim | ChannelRefund | Sweep | StartWithdrawal | EndWithdrawal
).decode


def is_call(call):
    return isinstance(call, Upkeep) and call.name.startswith(_CALL_PREFIX)


def is_deposit(call):
    return isinstance(call, Pull) and call.payment.pay_to == CONTRACT


def is_claim(payment):
    return payment.identity.startswith(CLAIM_PREFIX)


def payment_of(network, config, event):
    return Payment(
        network=network,
        identity=f"{CLAIM_PREFIX}{id_of(config)}:{event.start}:{event.total}",
        payer=config.payer,
        pay_to=config.receiver,
        amount=event.total - event.start,
        authorization=event.tx_hash.encode(),
    )


def range_of(payment):
    """A claim's channel, and the totals that it lies between."""
    _, channel_id, start, total = payment.identity.split(":")
    return channel_id, int(start), int(total)


class Contract:
    def __init__(self, ledger):
        self.ledger = ledger
        # By channel id, and the channel of each deposit by its identity.
        self.configs, self.funded_by = {}, {}
        self.versions = [Version(0, Storage())]
        # The spans of the versions that were reorganised away.
        self.undone = []

    @property
    def newest(self):
        return self.versions[-1].storage

    def at(self, height):
        return next(v for v in reversed(self.versions) if v.height <= max(height, 0)).storage

    def claims(self):
        return [event for version in self.versions for event in version.claims]

    def event_of(self, payment):
        """The event that claims all that the payment says, or None."""
        channel_id, start, total = range_of(payment)
        found = (e for e in self.claims() if (e.channel_id, e.total) == (channel_id, total))
        return next((event for event in found if event.start <= start), None)

    def spans(self):
        """Each version of any fork, with the last block that showed it, and that fork's newest."""
        return [*self._spans(self.versions), *self.undone]

    def _spans(self, versions):
        head = self.ledger.height
        ends = [*(later.height - 1 for later in versions[1:]), head]
        return [(version, end, head) for version, end in zip(versions, ends, strict=False)]

    def undo(self, height):
        kept = [version for version in self.versions if version.height < height]
        self.undone += self._spans(self.versions[len(kept) :])
        self.versions = kept

    def run(self, call, tx_hash=""):
        """Gives the version that the call would make. Raises `Revert`."""
        old = self.newest
        storage = Storage(dict(old.states), dict(old.claimed), dict(old.swept))
        work = call.payment if is_deposit(call) else _decode(call.data)
        made = Version(self.ledger.height, storage, tx_hash, work)
        match work:
            case Payment():
                id = self.funded_by[work.identity]
                storage.change(id, balance=storage.of(id).balance + work.amount)
            case Claim():
                self._claim(made, work)
            case ChannelRefund():
                self._claim(made, work.claim)
                self._refund(made, work)
            case Sweep():
                self._pay(made, work.receiver, storage.unswept(work.receiver))
                storage.swept[work.receiver] = storage.claimed.get(work.receiver, 0)
            case StartWithdrawal(id, amount):
                if storage.of(id).withdrawal_started or not 0 < amount <= storage.of(id).unclaimed:
                    raise Revert("that withdrawal cannot start")
                storage.change(id, withdrawing=amount, withdrawal_started=self.ledger.time_of())
            case EndWithdrawal(id):
                self._withdraw(made, id)
        return made

    def _claim(self, made, claim):
        storage = made.storage
        for row in claim.rows:
            id, receiver, state = row.channel_id, row.config.receiver, storage.of(row.channel_id)
            if row.total <= state.claimed:
                continue
            if row.total > min(row.voucher.ceiling, state.balance):
                raise Revert("a claim is above its voucher or its channel's balance")
            storage.change(id, claimed=row.total)
            storage.claimed[receiver] = storage.claimed.get(receiver, 0) + row.total - state.claimed
            place = {"tx_hash": made.tx_hash, "height": made.height}
            made.claims.append(
                Claimed(channel_id=id, start=state.claimed, total=row.total, **place)
            )

    def _refund(self, made, refund):
        state = made.storage.of(refund.channel_id)
        if refund.nonce != state.refund_nonce or not refund.amount:
            raise Revert("the refund has another nonce, or no amount")
        amount = min(refund.amount, state.unclaimed)
        withdrawing = max(state.withdrawing - amount, 0)
        made.storage.change(
            refund.channel_id,
            balance=state.balance - amount,
            refund_nonce=refund.nonce + 1,
            withdrawing=withdrawing,
            withdrawal_started=withdrawing and state.withdrawal_started,
        )
        self._pay(made, refund.config.payer, amount)

    def _withdraw(self, made, id):
        state, config = made.storage.of(id), self.configs[id]
        if not 0 < state.withdrawal_started <= self.ledger.time_of() - config.withdraw_delay:
            raise Revert("no withdrawal is due")
        amount = min(state.withdrawing, state.unclaimed)
        made.storage.change(id, balance=state.balance - amount, withdrawing=0, withdrawal_started=0)
        self._pay(made, config.payer, amount)

    def _pay(self, made, wallet, amount):
        if amount and self.ledger.suffers("chain: token paused"):
            raise Revert("the token is paused")
        made.moves = [(CONTRACT, -amount), (wallet, amount)] if amount else []
