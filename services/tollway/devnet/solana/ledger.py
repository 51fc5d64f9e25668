"""Blocks, blockhashes, finality and the memory of every transaction.

A transaction runs in the open block, where it is `processed`; it is final once that block has
closed. The height follows from the clock when someone asks, so an idle chain does no work.
"""

import hashlib
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Final

from msgspec import Struct
from solders.account import Account
from solders.clock import Clock
from solders.hash import Hash
from solders.message import to_bytes_versioned
from solders.pubkey import Pubkey
from solders.transaction import VersionedTransaction

from tollway.chains.solana.addresses import CLOCK, SYSTEM
from tollway.chains.solana.tokens import TokenAccountInfo, mint_decimals
from tollway.devnet.solana.bank import Bank, InnerInstruction
from tollway.devnet.solana.loading import LoadedTransaction, TransactionDropped, load
from tollway.devnet.solana.programs import MODELS

# The slot of the block at height 0. As on a real cluster, one number will not do for the other.
FIRST_SLOT: Final = 500_000_000
SLOTS_PER_EPOCH: Final = 432_000
BLOCKHASH_BLOCKS: Final = 150
SLOT_HASHES: Final = 512
# How far back the accounts can be shown as they were.
MAX_BLOCKS_BEHIND: Final = 300


class TokenBalance(Struct, frozen=True, array_like=True):
    account_index: int
    mint: str
    owner: str
    amount: int
    decimals: int


class Balances(Struct, frozen=True, array_like=True):
    lamports: list[int]
    tokens: list[TokenBalance]


class InnerCall(Struct, frozen=True, array_like=True):
    program_index: int
    accounts: bytes
    data: bytes
    stack_height: int


class TransactionRecord(Struct, frozen=True, kw_only=True):
    """A transaction that ran."""

    signature: str
    message_hash: bytes
    raw: bytes
    height: int
    time: int
    keys: list[str]
    writable: list[str]
    err: Any
    fee: int
    unit_price: int
    units: int
    logs: list[str]
    inner: list[list[InnerCall]]
    before: Balances
    after: Balances

    @property
    def slot(self) -> int:
        return FIRST_SLOT + self.height


class RewardRecord(Struct, frozen=True, array_like=True):
    address: str
    lamports: int
    balance_after: int


class SavedLedger(Struct, frozen=True, kw_only=True):
    seed: bytes
    height: int = 1
    seconds_ahead: int = 0
    # Address, lamports, owner, data.
    accounts: list[tuple[bytes, int, bytes, bytes]] = []
    records: list[TransactionRecord] = []
    # By height.
    rewards: dict[int, list[RewardRecord]] = {}


class Ledger:
    def __init__(
        self, saved: SavedLedger, block_seconds: float, now: Callable[[], float] = time.monotonic
    ) -> None:
        self.bank = Bank(MODELS)
        self._seed = saved.seed
        self._block_seconds = block_seconds
        self._now = now
        self._started = (now(), saved.height)
        self._seconds_ahead = saved.seconds_ahead
        # The height of the open block.
        self.height = saved.height
        self._entered: int | None = None
        # By height, what each recent block has overwritten, for reading an earlier state.
        self._overwritten: dict[int, dict[Pubkey, Account | None]] = {}

        self.rewards = dict(saved.rewards)
        self.records: list[TransactionRecord] = []
        self.by_signature: dict[str, TransactionRecord] = {}
        self.by_address: defaultdict[str, list[TransactionRecord]] = defaultdict(list)
        self._height_by_message: dict[bytes, int] = {}
        for address, lamports, owner, data in saved.accounts:
            self.bank.put(Pubkey(address), Account(lamports, data, Pubkey(owner)))
        for record in saved.records:
            self._remember(record)

    def save(self) -> SavedLedger:
        accounts = [
            (bytes(address), account.lamports, bytes(account.owner), account.data)
            for address, account in self.bank.snapshot(self.bank.touched).items()
            if account is not None and not account.executable
        ]
        return SavedLedger(
            seed=self._seed,
            height=self.height + 1,
            seconds_ahead=self._seconds_ahead,
            accounts=accounts,
            records=self.records,
            rewards=self.rewards,
        )

    def catch_up(self) -> None:
        at, height = self._started
        height += int((self._now() - at) / self._block_seconds)
        if height > self.height:
            self.height = height
            self._overwritten = {
                at: accounts
                for at, accounts in self._overwritten.items()
                if at >= height - MAX_BLOCKS_BEHIND
            }

    @contextmanager
    def behind(self, blocks: int) -> Iterator[None]:
        """Shows the ledger to readers as it was that many blocks ago."""
        if not 0 <= blocks <= MAX_BLOCKS_BEHIND:
            raise ValueError(f"a node can be from 0 to {MAX_BLOCKS_BEHIND} blocks behind")
        height, then = self.height, max(1, self.height - blocks)
        earlier: dict[Pubkey, Account | None] = {}
        for at in range(height, then, -1):
            earlier |= self._overwritten.get(at, {})
        current = self.bank.snapshot(earlier)
        self.bank.restore(earlier)
        self.height = then
        try:
            yield
        finally:
            self.height = height
            self.bank.restore(current)

    def skip(self, blocks: int, seconds: int) -> None:
        """Jumps ahead, so that no one has to wait for a blockhash to expire or for rent."""
        at, height = self._started
        self._started = (at, height + blocks)
        self._seconds_ahead += seconds
        self._entered = None
        self.catch_up()

    def height_at(self, commitment: str | None) -> int:
        return self.height if commitment == "processed" else self.height - 1

    def account(self, address: Pubkey, commitment: str | None) -> Account | None:
        if address == CLOCK and (sysvar := self.bank.get(CLOCK)):
            clock = self._clock_at(self.height_at(commitment))
            return Account(sysvar.lamports, bytes(clock), sysvar.owner)
        overwritten = self._overwritten.get(self.height, {})
        if commitment != "processed" and address in overwritten:
            return overwritten[address]
        return self.bank.get(address)

    def write(self, address: Pubkey, account: Account | None) -> None:
        """Changes an account in the open block, by no transaction."""
        self._overwritten.setdefault(self.height, {}).setdefault(address, self.bank.get(address))
        self.bank.put(address, account)

    def reward(self, address: Pubkey, lamports: int) -> None:
        old = self.bank.get(address) or Account(0, b"", SYSTEM)
        self.write(address, Account(balance := old.lamports + lamports, old.data, old.owner))
        record = RewardRecord(str(address), lamports, balance)
        self.rewards.setdefault(self.height, []).append(record)

    def _clock_at(self, height: int) -> Clock:
        slot, now = FIRST_SLOT + height, self.block_time(height)
        epoch = slot // SLOTS_PER_EPOCH
        return Clock(slot, now, epoch, epoch + 1, now)

    def block(self, height: int) -> Sequence[TransactionRecord]:
        def through(last: int) -> int:
            return bisect_right(self.records, last, key=lambda record: record.height)

        return self.records[through(height - 1) : through(height)]

    def block_time(self, height: int) -> int:
        if records := self.block(height):
            return records[0].time
        age = (self.height - height) * self._block_seconds
        return int(time.time() + self._seconds_ahead - age)

    def blockhash(self, height: int) -> Hash:
        """The blockhash at a height. It starts with the height, so none has to be stored."""
        prefix = height.to_bytes(8, "little")
        return Hash(prefix + hashlib.sha256(self._seed + prefix).digest()[:24])

    def is_recent(self, blockhash: Hash) -> bool:
        height = int.from_bytes(bytes(blockhash)[:8], "little")
        # As on a cluster, its age counts from the last block that closed.
        age = self.height - 1 - height
        return -1 <= age <= BLOCKHASH_BLOCKS and blockhash == self.blockhash(height)

    def simulate(
        self,
        transaction: VersionedTransaction,
        *,
        any_blockhash: bool = False,
        watch: Sequence[Pubkey] = (),
    ) -> tuple[TransactionRecord, list[Account | None]]:
        """The record and the watched accounts that a run would give, unless it is dropped."""
        loaded = self._admit(transaction, any_blockhash=any_blockhash)
        before = self.bank.snapshot(loaded.writable)
        try:
            return self._run(loaded), [self.bank.get(address) for address in watch]
        finally:
            self.bank.restore(before)

    def process(self, transaction: VersionedTransaction) -> TransactionRecord:
        """Runs a transaction in the open block and returns its record, unless it is dropped."""
        if not all(transaction.verify_with_results()):
            raise TransactionDropped("SignatureFailure")
        loaded = self._admit(transaction, any_blockhash=False)
        before = self.bank.snapshot(loaded.writable)
        record = self._run(loaded)
        self._overwritten[self.height] = before | self._overwritten.get(self.height, {})
        self._remember(record)
        return record

    def _admit(
        self, transaction: VersionedTransaction, *, any_blockhash: bool
    ) -> LoadedTransaction:
        if not any_blockhash:
            if not self.is_recent(transaction.message.recent_blockhash):
                raise TransactionDropped("BlockhashNotFound")
            landed_at = self._height_by_message.get(_message_hash(transaction))
            if landed_at is not None and landed_at <= self.height:
                raise TransactionDropped("AlreadyProcessed")
        slot = FIRST_SLOT + self.height
        if self._entered != slot:
            earlier = range(self.height - 1, max(-1, self.height - 1 - SLOT_HASHES), -1)
            hashes = [(FIRST_SLOT + height, Hash.default()) for height in earlier]
            self.bank.enter(self._clock_at(self.height), hashes)
            self._entered = slot
        return load(transaction, self.bank.get, slot)

    def _run(self, loaded: LoadedTransaction) -> TransactionRecord:
        before = self._balances(loaded.keys)
        outcome = self.bank.execute(loaded)
        return TransactionRecord(
            signature=str(loaded.transaction.signatures[0]),
            message_hash=_message_hash(loaded.transaction),
            raw=bytes(loaded.transaction),
            height=self.height,
            time=self.bank.clock.unix_timestamp,
            keys=list(map(str, loaded.keys)),
            writable=list(map(str, loaded.writable)),
            err=outcome.err,
            fee=outcome.fee,
            unit_price=loaded.unit_price,
            units=outcome.units,
            logs=outcome.logs,
            inner=[[_compiled(call, loaded.keys) for call in group] for group in outcome.inner],
            before=before,
            after=self._balances(loaded.keys),
        )

    def _balances(self, keys: Sequence[Pubkey]) -> Balances:
        accounts = [self.bank.get(key) for key in keys]
        tokens = [
            TokenBalance(
                index, str(held.mint), str(held.owner), held.amount, self.decimals(held.mint)
            )
            for index, account in enumerate(accounts)
            if (held := TokenAccountInfo.of(account))
        ]
        return Balances([account.lamports if account else 0 for account in accounts], tokens)

    def decimals(self, mint: Pubkey) -> int:
        return mint_decimals(self.bank.get(mint)) or 0

    def _remember(self, record: TransactionRecord) -> None:
        self.records.append(record)
        self.by_signature[record.signature] = record
        self._height_by_message[record.message_hash] = record.height
        for key in record.keys:
            self.by_address[key].append(record)


def _message_hash(transaction: VersionedTransaction) -> bytes:
    return hashlib.sha256(to_bytes_versioned(transaction.message)).digest()


def _compiled(call: InnerInstruction, keys: Sequence[Pubkey]) -> InnerCall:
    accounts = bytes(map(keys.index, call.accounts))
    return InnerCall(keys.index(call.program), accounts, call.data, call.stack_height)
