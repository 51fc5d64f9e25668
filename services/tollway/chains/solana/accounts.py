"""Reads accounts: one call for all who ask together, and no more of them than the plan takes."""

from collections.abc import Sequence
from itertools import chain
from time import monotonic
from typing import Final, Generic, TypeVar

from msgspec import Struct
from solders.account import Account
from solders.clock import Clock
from solders.pubkey import Pubkey

from tollway.chains.ports import Unavailable
from tollway.chains.rpc import JsonRpc, RpcError, read
from tollway.chains.rpc.diagnosis import Trouble
from tollway.chains.solana.addresses import CLOCK
from tollway.chains.solana.receipts import Reply
from tollway.loops import Batcher

T = TypeVar("T")

METHOD: Final = "getMultipleAccounts"
# What agave takes in one call. Some free plans take 5.
MAX_ACCOUNTS: Final = 100
# The clock and one more.
MIN_ACCOUNTS: Final = 2

# A limit in words that we do not know shows in that fewer accounts pass.
_PERHAPS_TOO_MANY: Final = (Trouble.RANGE, Trouble.BATCH, Trouble.OTHER)


class _Context(Reply, frozen=True):
    slot: int


class AtSlot(Reply, Generic[T], frozen=True):
    context: _Context
    value: T


class _Account(Reply, frozen=True):
    lamports: int
    owner: str
    executable: bool
    data: tuple[bytes, str]

    def parsed(self) -> Account:
        return Account(self.lamports, self.data[0], Pubkey.from_string(self.owner), self.executable)


class Snapshot(Struct, frozen=True):
    """Some accounts, with None for one that does not exist. Several calls may have read them."""

    accounts: list[Account | None]
    # The newest slot that any is from, and the oldest block time.
    slot: int
    time: int


def parse_accounts(reply: object, count: int) -> tuple[int, list[Account | None]]:
    """The slot and the accounts of a reply to `METHOD`."""
    shown = read(reply, AtSlot[list[_Account | None]])
    if len(shown.value) != count:
        raise Unavailable("the node's accounts are not those that were asked for")
    return shown.context.slot, [each.parsed() if each else None for each in shown.value]


class AccountReader:
    """Each call names the cluster's clock too, which gives the age of its reply."""

    def __init__(self, rpc: JsonRpc, commitment: str) -> None:
        self._rpc = rpc
        self._options = {"encoding": "base64", "commitment": commitment}
        self.read = Batcher(self._read_together)

    async def _read_together(self, wanted: list[Sequence[Pubkey]]) -> list[Snapshot]:
        found: dict[Pubkey, tuple[Account | None, int, int]] = {}
        for piece, reply in await self._ask(list(dict.fromkeys(chain(*wanted)))):
            slot, accounts = parse_accounts(reply, len(piece))
            # A missing account means something only in a reply that shows one that must be there.
            if (clock := accounts[0]) is None:
                raise Unavailable("the node does not show the cluster's clock")
            time = Clock.from_bytes(clock.data).unix_timestamp
            found |= {key: (each, slot, time) for key, each in zip(piece, accounts, strict=True)}

        def snapshot(addresses: Sequence[Pubkey]) -> Snapshot:
            _, slots, times = zip(*(found[each] for each in addresses or [CLOCK]), strict=True)
            return Snapshot([found[each][0] for each in addresses], max(slots), min(times))

        return list(map(snapshot, wanted))

    async def _ask(self, addresses: Sequence[Pubkey]) -> list[tuple[list[Pubkey], object]]:
        while True:
            limit = self._rpc.page_limit(METHOD, MAX_ACCOUNTS)
            room = max(MIN_ACCOUNTS, limit.size(monotonic())) - 1
            starts = range(0, max(1, len(addresses)), room)
            pieces = [[CLOCK, *addresses[start : start + room]] for start in starts]
            requests = [(METHOD, [list(map(str, piece)), self._options]) for piece in pieces]
            replies = await self._rpc.batch(requests)
            first, size = replies[0], len(pieces[0])
            if not isinstance(first, RpcError):
                limit.note_pass(size)
                return list(zip(pieces, replies, strict=True))
            if first.kind not in _PERHAPS_TOO_MANY:
                raise first
            if size <= MIN_ACCOUNTS:
                limit.forget()
                raise first
            limit.note_refusal(size, first.limit, monotonic())
