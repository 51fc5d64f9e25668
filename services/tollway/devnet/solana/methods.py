"""The JSON-RPC methods. `get_slot` answers `getSlot`, and so on."""

import re
import secrets
from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from itertools import dropwhile, islice, takewhile
from typing import Any, Final

import msgspec
from base58 import b58decode
from solders.account import Account
from solders.errors import BincodeError
from solders.hash import Hash
from solders.instruction import Instruction
from solders.message import Message, MessageV1, from_bytes_versioned
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.system_program import transfer
from solders.token.state import Mint
from solders.transaction import SanitizeError, VersionedTransaction

from tollway.chains.families import known_networks
from tollway.chains.solana.addresses import MEMO, TOKEN
from tollway.chains.solana.tokens import TokenAccountInfo, mint_decimals
from tollway.devnet.rpc_server import MethodError
from tollway.devnet.solana import views
from tollway.devnet.solana.controls import Controls
from tollway.devnet.solana.faucet import FAUCET
from tollway.devnet.solana.ledger import (
    BLOCKHASH_BLOCKS,
    FIRST_SLOT,
    SLOTS_PER_EPOCH,
    Ledger,
    TransactionRecord,
)
from tollway.devnet.solana.loading import TransactionDropped, fee_of
from tollway.devnet.solana.views import Json

MAX_BYTES: Final = 1232
MAX_V1_BYTES: Final = 4096
# How far back `getSignatureStatuses` looks unless it is told to search the history.
STATUS_CACHE_BLOCKS: Final = 300

Options = Json | None


def _at_most(limit: int, items: Sequence[Any]) -> None:
    if len(items) > limit:
        raise MethodError(-32602, f"Too many inputs provided; max {limit}")


def _decode(text: str, encoding: str | None) -> VersionedTransaction:
    raw = b64decode(text, validate=True) if encoding == "base64" else b58decode(text)
    try:
        transaction = VersionedTransaction.from_bytes(raw)
        transaction.sanitize()
    except (ValueError, BincodeError, SanitizeError) as error:
        raise MethodError(-32602, f"invalid transaction: {error}") from None
    limit = MAX_V1_BYTES if isinstance(transaction.message, MessageV1) else MAX_BYTES
    if len(raw) > limit:
        raise MethodError(-32602, f"decoded transaction too large: {len(raw)} bytes (max: {limit})")
    return transaction


def _check_signatures(transaction: VersionedTransaction) -> None:
    if not all(transaction.verify_with_results()):
        raise MethodError(-32003, "Transaction signature verification failure")


def _given(options: Options) -> Json:
    """The options that are set. Some clients send null for the others."""
    return {name: value for name, value in (options or {}).items() if value is not None}


class RpcMethods:
    def __init__(self, ledger: Ledger, network: str) -> None:
        self._ledger = ledger
        self._network = network

    def _height(self, options: Options, *, settled: bool = False) -> int:
        given = _given(options)
        if settled and given.get("commitment") == "processed":
            raise MethodError(-32602, "Method does not support commitment below `confirmed`")
        height = self._ledger.height_at(given.get("commitment"))
        if given.get("minContextSlot", 0) > FIRST_SLOT + height:
            data = {"contextSlot": FIRST_SLOT + height}
            raise MethodError(-32016, "Minimum context slot has not been reached", data)
        return height

    def _at(self, options: Options, value: Any) -> Json:
        return {"context": {"slot": FIRST_SLOT + self._height(options)}, "value": value}

    def _account(self, address: str, options: Options) -> Account | None:
        return self._ledger.account(Pubkey.from_string(address), _given(options).get("commitment"))

    def _view(self, account: Account | None, options: Options, encoding: str = "binary") -> Any:
        given = {"encoding": encoding} | _given(options)
        return views.account(account, given, self._ledger.decimals)

    # The cluster

    def get_health(self) -> str:
        return "ok"

    def get_version(self) -> Json:
        return {"solana-core": "3.0.0", "feature-set": 0}

    def get_genesis_hash(self) -> str:
        # A network's id holds the first 32 characters of its genesis hash.
        return self._network.removeprefix("solana:").ljust(44, "1")

    def get_slot(self, options: Options = None) -> int:
        return FIRST_SLOT + self._height(options)

    def get_block_height(self, options: Options = None) -> int:
        return self._height(options)

    def get_transaction_count(self, options: Options = None) -> int:
        return len(self._ledger.records)

    def get_epoch_info(self, options: Options = None) -> Json:
        height = self._height(options)
        epoch, index = divmod(FIRST_SLOT + height, SLOTS_PER_EPOCH)
        return {
            "absoluteSlot": FIRST_SLOT + height,
            "blockHeight": height,
            "epoch": epoch,
            "slotIndex": index,
            "slotsInEpoch": SLOTS_PER_EPOCH,
            "transactionCount": len(self._ledger.records),
        }

    def _latest(self, height: int) -> Json:
        blockhash = str(self._ledger.blockhash(height))
        return {"blockhash": blockhash, "lastValidBlockHeight": height + BLOCKHASH_BLOCKS}

    def get_latest_blockhash(self, options: Options = None) -> Json:
        return self._at(options, self._latest(self._height(options)))

    def is_blockhash_valid(self, blockhash: str, options: Options = None) -> Json:
        return self._at(options, self._ledger.is_recent(Hash(b58decode(blockhash))))

    def get_minimum_balance_for_rent_exemption(self, size: int, options: Options = None) -> int:
        return self._ledger.bank.rent(size)

    def get_fee_for_message(self, text: str, options: Options = None) -> Json:
        message = from_bytes_versioned(b64decode(text, validate=True))
        recent = self._ledger.is_recent(message.recent_blockhash)
        return self._at(options, fee_of(message) if recent else None)

    def get_recent_prioritization_fees(self, addresses: list[str] | None = None) -> list[Json]:
        """A fee of zero for each recent block, since no local block is ever full."""
        height = self._height(None)
        recent = range(max(0, height - BLOCKHASH_BLOCKS + 1), height + 1)
        return [{"slot": FIRST_SLOT + each, "prioritizationFee": 0} for each in recent]

    # Accounts

    def get_account_info(self, address: str, options: Options = None) -> Json:
        return self._at(options, self._view(self._account(address, options), options))

    def get_multiple_accounts(self, addresses: list[str], options: Options = None) -> Json:
        _at_most(100, addresses)
        accounts = [self._account(address, options) for address in addresses]
        return self._at(options, [self._view(each, options, "base64") for each in accounts])

    def get_balance(self, address: str, options: Options = None) -> Json:
        account = self._account(address, options)
        return self._at(options, account.lamports if account else 0)

    def get_token_account_balance(self, address: str, options: Options = None) -> Json:
        if (account := self._account(address, options)) is None:
            raise MethodError(-32602, "Invalid param: could not find account")
        if (holding := TokenAccountInfo.of(account)) is None:
            raise MethodError(-32602, "Invalid param: not a Token account")
        decimals = self._ledger.decimals(holding.mint)
        return self._at(options, views.token_amount(holding.amount, decimals))

    def get_token_supply(self, address: str, options: Options = None) -> Json:
        account = self._account(address, options)
        if account is None or mint_decimals(account) is None:
            raise MethodError(-32602, "Invalid param: not a Token mint")
        mint = Mint.from_bytes(account.data)
        return self._at(options, views.token_amount(mint.supply, mint.decimals))

    def _owned_by(self, program: str, options: Options) -> dict[str, Account]:
        accounts = {key: self._account(key, options) for key in map(str, self._ledger.bank.touched)}
        return {key: each for key, each in accounts.items() if each and str(each.owner) == program}

    def get_token_accounts_by_owner(self, owner: str, which: Json, options: Options = None) -> Json:
        accounts = self._owned_by(which.get("programId") or str(TOKEN), options)
        found = [
            {"pubkey": address, "account": self._view(account, options)}
            for address, account in accounts.items()
            if (held := TokenAccountInfo.of(account))
            and str(held.owner) == owner
            and which.get("mint") in (None, str(held.mint))
        ]
        return self._at(options, found)

    def get_program_accounts(self, program: str, options: Options = None) -> Any:
        def passes(data: bytes, rule: Json) -> bool:
            if "dataSize" in rule:
                return len(data) == int(rule["dataSize"])
            wanted = rule["memcmp"]
            decode = b64decode if wanted.get("encoding") == "base64" else b58decode
            return data.startswith(decode(wanted["bytes"]), wanted["offset"])

        given = _given(options)
        found = [
            {"pubkey": address, "account": self._view(account, options)}
            for address, account in self._owned_by(program, options).items()
            if all(passes(account.data, rule) for rule in given.get("filters", ()))
        ]
        return self._at(options, found) if given.get("withContext") else found

    # Sending

    def simulate_transaction(self, text: str, options: Options = None) -> Json:
        given = _given(options)
        transaction = _decode(text, given.get("encoding"))
        if given.get("sigVerify") and given.get("replaceRecentBlockhash"):
            raise MethodError(-32602, "sigVerify may not be used with replaceRecentBlockhash")
        if given.get("sigVerify"):
            _check_signatures(transaction)
        return self._at(options, self._simulate(transaction, given))

    def _simulate(self, transaction: VersionedTransaction, given: Json) -> Json:
        replace, wanted = given.get("replaceRecentBlockhash", False), given.get("accounts")
        result: Json = dict.fromkeys(("accounts", "returnData", "innerInstructions"))
        result["replacementBlockhash"] = self._latest(self._height(given)) if replace else None
        watch = [Pubkey.from_string(each) for each in wanted["addresses"]] if wanted else []
        try:
            record, accounts = self._ledger.simulate(
                transaction, any_blockhash=replace, watch=watch
            )
        except TransactionDropped as dropped:
            return result | {"err": dropped.err, "logs": [], "unitsConsumed": 0}
        if wanted and record.err is None:
            result["accounts"] = [self._view(each, wanted, "base64") for each in accounts]
        if given.get("innerInstructions"):
            result["innerInstructions"] = views.inner_instructions(record, parse=True)
        return result | {"err": record.err, "logs": record.logs, "unitsConsumed": record.units}

    def send_transaction(self, text: str, options: Options = None) -> str:
        given = _given(options)
        transaction = _decode(text, given.get("encoding"))
        if not given.get("skipPreflight"):
            _check_signatures(transaction)
            if (trial := self._simulate(transaction, {}))["err"] is not None:
                raise MethodError(-32002, f"Transaction simulation failed: {trial['err']}", trial)
        # A node answers with the signature whether or not a leader ever takes the transaction.
        with suppress(TransactionDropped):
            self._ledger.process(transaction)
        return str(transaction.signatures[0])

    def request_airdrop(self, address: str, lamports: int, options: Options = None) -> str:
        faucet, recipient = FAUCET.pubkey(), Pubkey.from_string(address)
        instructions = [
            transfer({"from_pubkey": faucet, "to_pubkey": recipient, "lamports": lamports}),
            Instruction(MEMO, secrets.token_hex(8).encode(), []),
        ]
        blockhash = self._ledger.blockhash(self._height(None))
        message = Message.new_with_blockhash(instructions, faucet, blockhash)
        return self._ledger.process(VersionedTransaction(message, [FAUCET])).signature

    # History

    def get_signature_statuses(self, signatures: list[str], options: Options = None) -> Json:
        _at_most(256, signatures)
        open_height = self._ledger.height
        search = _given(options).get("searchTransactionHistory")

        def status(record: TransactionRecord | None) -> Json | None:
            if record is None or not (search or open_height - record.height <= STATUS_CACHE_BLOCKS):
                return None
            final = record.height < open_height
            return views.status(record) | {
                "slot": record.slot,
                "confirmations": None if final else 0,
                "confirmationStatus": "finalized" if final else "processed",
            }

        return self._at({"commitment": "processed"}, [status(self._record(s)) for s in signatures])

    def _record(self, signature: str) -> TransactionRecord | None:
        record = self._ledger.by_signature.get(str(Signature.from_string(signature)))
        return record if record and record.height <= self._ledger.height else None

    def get_signatures_for_address(self, address: str, options: Options = None) -> list[Json]:
        given, height = _given(options), self._height(options, settled=True)
        if not 1 <= (limit := given.get("limit", 1000)) <= 1000:
            raise MethodError(-32602, "Invalid limit; max 1000")
        records = self._ledger.by_address.get(str(Pubkey.from_string(address)), [])
        newest = dropwhile(lambda record: record.height > height, reversed(records))
        if before := given.get("before"):
            newest = dropwhile(lambda record: record.signature != before, newest)
            next(newest, None)
        wanted = takewhile(lambda record: record.signature != given.get("until"), newest)
        return [
            {
                "signature": record.signature,
                "slot": record.slot,
                "err": record.err,
                "memo": views.memo(record),
                "blockTime": record.time,
                "confirmationStatus": "finalized",
            }
            for record in islice(wanted, limit)
        ]

    def _transaction(self, record: TransactionRecord, given: Json) -> Json:
        version, newest = views.version(record), given.get("maxSupportedTransactionVersion")
        if isinstance(version, int) and (newest is None or version > newest):
            raise MethodError(
                -32015,
                f"Transaction version ({version}) is not supported by the requesting client. "
                "Please try the request again with the following configuration parameter: "
                f'"maxSupportedTransactionVersion": {version}',
            )
        view = views.transaction(record, given.get("encoding", "json"))
        return view if newest is None else view | {"version": version}

    def get_transaction(self, signature: str, options: Options | str = None) -> Json | None:
        given = {"encoding": options} if isinstance(options, str) else _given(options)
        height, record = self._height(given, settled=True), self._record(signature)
        if record is None or record.height > height:
            return None
        return {"slot": record.slot, "blockTime": record.time} | self._transaction(record, given)

    def get_first_available_block(self) -> int:
        return FIRST_SLOT

    def _closed(self, slot: int) -> int:
        if not 0 <= (height := slot - FIRST_SLOT) < self._ledger.height:
            raise MethodError(-32004, f"Block not available for slot {slot}")
        return height

    def get_block_time(self, slot: int) -> int:
        return self._ledger.block_time(self._closed(slot))

    def get_blocks(self, start: int, end: int | Options = None, options: Options = None) -> Any:
        last = min(self.get_slot(), end) if isinstance(end, int) else self.get_slot()
        slots = range(max(start, FIRST_SLOT), last + 1)
        _at_most(500_000, slots)
        return list(slots)

    def get_block(self, slot: int, options: Options = None) -> Json:
        given, height, ledger = _given(options), self._closed(slot), self._ledger
        block: Json = {
            "blockhash": str(ledger.blockhash(height)),
            "previousBlockhash": str(ledger.blockhash(max(0, height - 1))),
            "parentSlot": slot - 1,
            "blockHeight": height,
            "blockTime": ledger.block_time(height),
        }
        if given.get("rewards", True):
            block["rewards"] = list(map(views.reward, ledger.rewards.get(height, ())))
        details = given.get("transactionDetails", "full")
        if details == "signatures":
            block["signatures"] = [record.signature for record in ledger.block(height)]
        elif details != "none":
            block["transactions"] = [self._transaction(r, given) for r in ledger.block(height)]
        return block

    # Not on any real node

    def skip_ahead(self, blocks: int, seconds: int = 0) -> None:
        self._ledger.skip(max(0, blocks), max(0, seconds))

    def set_cctp(self, controls: Json) -> None:
        ledger, usdc = self._ledger, Pubkey.from_string(known_networks()[self._network]["usdc"])
        changed = dict(msgspec.convert(controls, Controls).accounts(ledger.bank, usdc))
        for address, account in changed.items():
            ledger.write(address, account)

    def pay_reward(self, address: str, lamports: int) -> None:
        """Credits an account by no transaction, as a validator's commission does."""
        self._ledger.reward(Pubkey.from_string(address), max(0, lamports))

    def ask_behind(self, blocks: int, method: str, params: Sequence[Any] | None = None) -> Any:
        """The answer of a node that lacks the newest blocks."""
        if not method.startswith(("get", "is", "simulate")):
            raise ValueError(f"{method} does more than read")
        with self._ledger.behind(blocks):
            return getattr(self, NAMES[method])(*(params or ()))


NAMES: Final = {
    re.sub(r"_(.)", lambda letter: letter[1].upper(), name): name
    for name in vars(RpcMethods)
    if not name.startswith("_")
}
