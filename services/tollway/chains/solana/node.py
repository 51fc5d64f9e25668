"""The questions that we ask of a Solana node, with typed answers."""

import asyncio
from base64 import b64encode
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, Final, Literal, TypeVar

from msgspec import Struct
from solders.account import Account
from solders.hash import Hash
from solders.pubkey import Pubkey

from tollway.cache import Shared
from tollway.chains.ports import Unavailable
from tollway.chains.rpc import JsonRpc, Request, RpcError, StallWatch, read
from tollway.chains.rpc.errors import Throttled
from tollway.chains.solana import accounts as account_reads
from tollway.chains.solana.accounts import AccountReader, AtSlot, Snapshot, parse_accounts
from tollway.chains.solana.receipts import Receipt, Reply, Reward

T = TypeVar("T")
Commitment = Literal["processed", "finalized"]

# How many blocks a blockhash lasts.
BLOCKHASH_BLOCKS: Final = 150
# A node's limits for one request.
MAX_ACCOUNTS: Final = account_reads.MAX_ACCOUNTS
MAX_STATUSES: Final = 256
MAX_LISTED: Final = 1000
# Most looks at an address's history need only its last few entries.
FIRST_LISTED: Final = 20
# A node is left when it has made no block final for this long.
STALLED_SECONDS: Final = 30
# A block is looked for among this many slots.
SEARCHED_SLOTS: Final = 2000
# More than a cluster skips in a row when it restarts.
MAX_SKIPPED_SLOTS: Final = 20_000
# One URL is many backends: what one of them lacks is asked for this often, this far apart.
TRIES: Final = 4
PAUSE_SECONDS: Final = 0.2
# The pauses, in those units, for which a check waits for a blockhash that the node does not know.
LATE_BLOCKHASH_PAUSES: Final = (1, 2, 2)
# For this many blocks after a payment has passed, such a node is taken to be late, not it expired.
LATE_BLOCKS: Final = 15
# A height is worked out from a tip that is at most this old. Skipped slots make it a little high.
TIP_SECONDS: Final = 5
TIP_SLOTS: Final = 50
RENT_SECONDS: Final = 3600

# A simulation that fails with one of these has met the node's trouble, not the transaction's.
_NODES_OWN: Final = ("ClusterMaintenance", "ProgramCacheHitMaxLimit")
_FINAL: Final[dict[str, Commitment]] = {"commitment": "finalized"}
_NEWEST: Final[dict[str, Commitment]] = {"commitment": "processed"}


class Tip(Reply, frozen=True):
    """A node's newest block. Its height falls behind its slot whenever a slot is skipped."""

    absolute_slot: int
    block_height: int


class SignatureStatus(Reply, frozen=True):
    err: Any
    confirmation_status: str | None = None

    @property
    def final(self) -> bool:
        return self.confirmation_status == "finalized"


class Simulation(Reply, frozen=True):
    err: Any
    logs: list[str] | None = None
    units_consumed: int = 0

    @property
    def lacks_blockhash(self) -> bool:
        """It has expired, or is too new for this node."""
        return bool(self.err == "BlockhashNotFound")


class ListedTransaction(Reply, frozen=True):
    signature: str
    slot: int
    err: Any
    block_time: int | None = None


class Block(Reply, frozen=True):
    blockhash: str
    previous_blockhash: str
    parent_slot: int
    block_height: int
    signatures: list[str]
    block_time: int | None = None


class FullBlock(Struct, frozen=True):
    parent_slot: int
    # In the order in which they ran.
    receipts: Sequence[Receipt]
    rewards: Sequence[Reward]


class _Rewards(Reply, frozen=True):
    rewards: list[Reward] | None = None


class _FullBlock(Reply, frozen=True):
    parent_slot: int
    transactions: list[dict[str, Any]]
    rewards: list[Reward] | None = None


class _Blockhash(Reply, frozen=True):
    blockhash: str
    last_valid_block_height: int


class _BlockHeight(Reply, frozen=True):
    block_height: int


class _Price(Reply, frozen=True):
    prioritization_fee: int


def _pieces(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _block(slot: int, details: str, *, rewards: bool = False) -> Request:
    options = {"transactionDetails": details, "maxSupportedTransactionVersion": 1}
    return "getBlock", [slot, {"encoding": "json", "rewards": rewards, **options, **_FINAL}]


def _or_error(reply: object, shape: type[T]) -> T | Unavailable:
    try:
        return read(reply, shape)
    except Unavailable as error:
        return error


def _simulation(raw: bytes, *, any_blockhash: bool, min_slot: int = 0) -> Request:
    options = {
        "encoding": "base64",
        "commitment": "processed",
        "sigVerify": False,
        "replaceRecentBlockhash": any_blockhash,
        "minContextSlot": min_slot,
    }
    return "simulateTransaction", [b64encode(raw).decode(), options]


def _simulated(reply: object) -> AtSlot[Simulation]:
    simulation = read(reply, AtSlot[Simulation])
    if simulation.value.err in _NODES_OWN:
        raise Unavailable(f"the node cannot simulate now: {simulation.value.err}")
    return simulation


async def ask_again(
    ask: Callable[[], Awaitable[T]],
    *,
    until: Callable[[T], object] = lambda answer: True,
    also_on_failure: bool = False,
) -> T:
    """The first answer that `until` accepts, or else the last. A try may reach another backend."""
    for _ in range(TRIES - 1):
        try:
            if until(answer := await ask()):
                return answer
        except Unavailable as error:
            # The client has waited for a rate limit already, and more calls would only feed it.
            if not also_on_failure or isinstance(error, Throttled):
                raise
        await asyncio.sleep(PAUSE_SECONDS)
    return await ask()


class Node:
    def __init__(self, rpc: JsonRpc) -> None:
        self.rpc = rpc
        self._stalls = StallWatch()
        self._newest = AccountReader(rpc, "processed")
        self._final = AccountReader(rpc, "finalized")
        self._recent_head = Shared(self._head)
        self._rent = Shared(lambda: self._ask(int, "getMinimumBalanceForRentExemption", 0))

    async def _ask(self, shape: type[T], method: str, *params: Any) -> T:
        return read(await self.rpc.call(method, params), shape)

    async def _insist(self, shape: type[T], method: str, *params: Any) -> T:
        """Like `_ask`, with retries: a backend that lags refuses a call with `minContextSlot`."""
        return await ask_again(lambda: self._ask(shape, method, *params), also_on_failure=True)

    async def genesis_hash(self) -> str:
        return await self._ask(str, "getGenesisHash")

    async def tip(self) -> Tip:
        """The newest final block."""
        tip = await self._ask(Tip, "getEpochInfo", _FINAL)
        if self._stalls.is_stalled(tip.block_height, STALLED_SECONDS):
            self.rpc.move_on()
        return tip

    async def _head(self) -> Tip:
        """The newest block, final or not."""
        return await self._ask(Tip, "getEpochInfo", _NEWEST)

    async def recent_head(self) -> Tip:
        """A block that was the newest a few seconds ago at most."""
        return await self._recent_head.get(TIP_SECONDS)

    async def block_time(self, slot: int) -> int:
        return await self._ask(int, "getBlockTime", slot)

    async def blockhash(self) -> tuple[Hash, int]:
        """A final blockhash, which no fork can undo, and the last height at which it is valid."""
        latest = (await self._ask(AtSlot[_Blockhash], "getLatestBlockhash", _FINAL)).value
        return Hash.from_string(latest.blockhash), latest.last_valid_block_height

    async def lamports(self, address: Pubkey) -> int:
        return (await self._ask(AtSlot[int], "getBalance", str(address), _FINAL)).value

    async def rent_exempt_minimum(self) -> int:
        """The lamports that a wallet must keep."""
        return await self._rent.get(RENT_SECONDS)

    async def accounts(self, addresses: Sequence[Pubkey]) -> list[Account | None]:
        """The newest state of each account, final or not. None for one that does not exist."""
        return (await self._newest.read(addresses)).accounts

    async def snapshot(self, *addresses: Pubkey, final: bool = False) -> Snapshot:
        """Like `accounts`, with their slot and time."""
        return await (self._final if final else self._newest).read(addresses)

    async def final_accounts(
        self, *addresses: Pubkey, min_slot: int = 0
    ) -> tuple[int, list[Account | None]]:
        """A final slot, and the state of each account at that slot."""
        options = {"encoding": "base64", "minContextSlot": min_slot, **_FINAL}
        names = list(map(str, addresses))
        reply = await self._insist(dict, account_reads.METHOD, names, options)
        slot, accounts = parse_accounts(reply, len(names))
        if slot < min_slot:
            raise Unavailable(f"the node has not reached slot {min_slot}")
        return slot, accounts

    async def recent_prices(self, written: Sequence[Pubkey]) -> list[int]:
        """Per recent block, the lowest price at which a writer of these accounts got in."""
        names = list(map(str, written))
        prices = await self._ask(list[_Price], "getRecentPrioritizationFees", names)
        return [price.prioritization_fee for price in prices]

    async def simulate(self, raw: bytes, *, any_blockhash: bool) -> Simulation:
        reply = await self.rpc.call(*_simulation(raw, any_blockhash=any_blockhash))
        return _simulated(reply).value

    async def simulate_each(self, raws: Sequence[bytes], min_slot: int) -> list[Simulation]:
        """Simulates each under its own blockhash, on a backend that has reached that slot."""
        requests = [_simulation(raw, any_blockhash=False, min_slot=min_slot) for raw in raws]
        return [_simulated(reply).value for reply in await self.rpc.batch(requests)]

    async def _simulate_from(self, raw: bytes, head: Tip) -> AtSlot[Simulation]:
        method, params = _simulation(raw, any_blockhash=False, min_slot=head.absolute_slot)
        return _simulated(await self._insist(dict, method, *params))

    async def simulate_since(self, raw: bytes, height: int) -> Simulation:
        """Simulates under the transaction's blockhash, which a node knew at that height."""
        head = await self._recent_head.get()
        if head.block_height < height:
            raise Unavailable(f"the node has not reached height {height}")
        simulation = (await self._simulate_from(raw, head)).value
        if simulation.lacks_blockhash and head.block_height < height + LATE_BLOCKS:
            raise Unavailable("the node does not know the payment's blockhash yet")
        return simulation

    async def simulate_with_height(self, raw: bytes) -> tuple[Simulation, int]:
        """A simulation under the transaction's blockhash, and a height no lower than its own."""
        reply, head = await asyncio.gather(
            self.rpc.call(*_simulation(raw, any_blockhash=False)),
            self.recent_head(),
        )
        simulation = _simulated(reply)
        if simulation.value.err:
            # The buyer's node may have shown a deposit or a blockhash before this backend did.
            head = await self._recent_head.get()
            if simulation.context.slot < head.absolute_slot:
                simulation = await self._simulate_from(raw, head)
        for pause in LATE_BLOCKHASH_PAUSES:
            if simulation.value.lacks_blockhash:
                await asyncio.sleep(pause * PAUSE_SECONDS)
                simulation = await self._simulate_from(raw, head)
        if abs(lead := simulation.context.slot - head.absolute_slot) > TIP_SLOTS:
            head = await self._recent_head.get()
            lead = simulation.context.slot - head.absolute_slot
        if abs(lead) > BLOCKHASH_BLOCKS:
            raise Unavailable(f"the node's backends are {abs(lead)} slots apart")
        return simulation.value, head.block_height + max(0, lead)

    async def send(self, transactions: Sequence[bytes]) -> list[str | None]:
        """Sends without a second simulation. Returns the node's complaint about each, or None."""
        options = {"encoding": "base64", "skipPreflight": True}
        replies = await self.rpc.batch(
            [("sendTransaction", [b64encode(raw).decode(), options]) for raw in transactions]
        )
        return [reply.message if isinstance(reply, RpcError) else None for reply in replies]

    async def statuses(
        self, hashes: Sequence[str], *, search_history: bool
    ) -> tuple[dict[str, SignatureStatus | None], int]:
        """The statuses by hash, and a slot that the node had reached when it answered."""
        options = {"searchTransactionHistory": search_history}
        pieces = _pieces(hashes, MAX_STATUSES)
        replies = await self.rpc.batch([("getSignatureStatuses", [p, options]) for p in pieces])
        answers = [read(reply, AtSlot[list[SignatureStatus | None]]) for reply in replies]
        statuses = [status for answer in answers for status in answer.value]
        if len(statuses) != len(hashes):
            raise Unavailable("the node left out some statuses")
        slot = min((answer.context.slot for answer in answers), default=0)
        return dict(zip(hashes, statuses, strict=True)), slot

    async def receipts(self, hashes: Sequence[str]) -> list[Receipt | None]:
        """The receipt of each hash. None if it is not final, or the backend fails to find it."""
        receipts = []
        for shown in await self.receipts_or_errors(hashes):
            if isinstance(shown, Unavailable):
                raise shown
            receipts.append(shown)
        return receipts

    async def receipts_or_errors(self, hashes: Sequence[str]) -> list[Receipt | Unavailable | None]:
        """Like `receipts`, but an error over one does not lose the others."""
        options = {"encoding": "json", "maxSupportedTransactionVersion": 1, **_FINAL}
        replies = await self.rpc.batch([("getTransaction", [each, options]) for each in hashes])
        return [None if reply is None else _or_error(reply, Receipt) for reply in replies]

    async def receipt(self, tx_hash: str) -> Receipt | None:
        """The receipt of a transaction that should be final. A null or a failure is retried."""
        [found] = await ask_again(lambda: self.receipts([tx_hash]), until=all, also_on_failure=True)
        return found

    async def listing(
        self, address: Pubkey, min_slot: int = 0, *, before: str | None = None
    ) -> AsyncIterator[ListedTransaction]:
        """The final transactions that name the address, newest first, as of `min_slot` or later."""
        limit = MAX_LISTED if before else FIRST_LISTED
        while True:
            options = {"limit": limit, "before": before, "minContextSlot": min_slot, **_FINAL}
            method = "getSignaturesForAddress"
            page = await self._insist(list[ListedTransaction], method, str(address), options)
            for entry in page:
                yield entry
            if len(page) < limit:
                return
            limit, before = min(limit * 10, MAX_LISTED), page[-1].signature

    async def oldest_slot(self) -> int:
        """The first slot of the node's history."""
        return await self._ask(int, "getFirstAvailableBlock")

    async def slots(self, first: int, last: int) -> list[int]:
        """The slots in the range that have a final block. A backend omits blocks that it lacks."""
        return await self._ask(list[int], "getBlocks", first, last, _FINAL)

    async def blocks(self, slots: Sequence[int]) -> dict[int, Block | Unavailable]:
        """By slot, the block with signatures in the place of transactions, or why it is missing."""
        replies = await self.rpc.batch([_block(slot, "signatures") for slot in slots])
        return {slot: _or_error(reply, Block) for slot, reply in zip(slots, replies, strict=True)}

    async def rewards(self, slots: Sequence[int]) -> dict[int, Sequence[Reward] | Unavailable]:
        replies = await self.rpc.batch([_block(slot, "none", rewards=True) for slot in slots])
        shown = (_or_error(reply, _Rewards) for reply in replies)
        return {
            slot: (each.rewards or ()) if isinstance(each, _Rewards) else each
            for slot, each in zip(slots, shown, strict=True)
        }

    async def full_block(self, slot: int) -> FullBlock:
        """It can be megabytes."""
        block = read(await self.rpc.call(*_block(slot, "full", rewards=True)), _FullBlock)
        receipts = [read(each | {"slot": slot}, Receipt) for each in block.transactions]
        return FullBlock(block.parent_slot, receipts, block.rewards or ())

    async def height_at(self, slot: int) -> int:
        return read(await self.rpc.call(*_block(slot, "none")), _BlockHeight).block_height
