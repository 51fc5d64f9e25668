"""Accounts and transactions in the shapes that a node gives them."""

import json
import struct
from base64 import b64encode
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from base58 import b58encode
from solders.account import Account
from solders.message import Message, MessageV0
from solders.pubkey import Pubkey
from solders.token.state import Mint
from solders.transaction import VersionedTransaction

from tollway.chains.solana.addresses import MEMO, TOKEN
from tollway.chains.solana.tokens import TokenAccountInfo, mint_decimals
from tollway.devnet.solana.ledger import Balances, InnerCall, RewardRecord, TransactionRecord

Json = dict[str, Any]


def token_amount(amount: int, decimals: int) -> Json:
    whole = Decimal(amount).scaleb(-decimals).normalize()
    return {
        "amount": str(amount),
        "decimals": decimals,
        "uiAmount": float(whole),
        "uiAmountString": f"{whole:f}",
    }


def encoded(data: bytes, encoding: str | None) -> Any:
    if encoding in (None, "binary"):
        return b58encode(data).decode()
    if encoding == "base58":
        return [b58encode(data).decode(), "base58"]
    return [b64encode(data).decode(), "base64"]


def account(stored: Account | None, options: Json, decimals: Callable[[Pubkey], int]) -> Any:
    if stored is None:
        return None
    data, encoding = stored.data, options.get("encoding")
    if part := options.get("dataSlice"):
        data = data[part["offset"] :][: part["length"]]
    parsed = _parsed_account(stored, decimals) if encoding == "jsonParsed" else None
    return {
        "data": parsed or encoded(data, encoding),
        "executable": stored.executable,
        "lamports": stored.lamports,
        "owner": str(stored.owner),
        "rentEpoch": 2**64 - 1,
        "space": len(stored.data),
    }


def _parsed_account(stored: Account, decimals: Callable[[Pubkey], int]) -> Json | None:
    info: Json
    if holding := TokenAccountInfo.of(stored):
        kind = "account"
        info = {
            "isNative": False,
            "mint": str(holding.mint),
            "owner": str(holding.owner),
            "state": "frozen" if holding.frozen else "initialized",
            "tokenAmount": token_amount(holding.amount, decimals(holding.mint)),
        }
    elif mint_decimals(stored) is not None:
        kind, mint = "mint", Mint.from_bytes(stored.data)
        info = {
            "decimals": mint.decimals,
            "freezeAuthority": str(mint.freeze_authority) if mint.freeze_authority else None,
            "isInitialized": mint.is_initialized,
            "mintAuthority": str(mint.mint_authority) if mint.mint_authority else None,
            "supply": str(mint.supply),
        }
    else:
        return None
    parsed = {"type": kind, "info": info}
    return {"program": "spl-token", "parsed": parsed, "space": len(stored.data)}


def status(record: TransactionRecord) -> Json:
    return {"err": record.err, "status": {"Err": record.err} if record.err else {"Ok": None}}


def version(record: TransactionRecord) -> int | str:
    message = VersionedTransaction.from_bytes(record.raw).message
    return "legacy" if isinstance(message, Message) else 0 if isinstance(message, MessageV0) else 1


def memo(record: TransactionRecord) -> str | None:
    memos = [
        f"[{len(each.data)}] {each.data.decode(errors='replace')}"
        for each in VersionedTransaction.from_bytes(record.raw).message.instructions
        if record.keys[each.program_id_index] == str(MEMO)
    ]
    return "; ".join(memos) or None


def transaction(record: TransactionRecord, encoding: str) -> Json:
    decoded = VersionedTransaction.from_bytes(record.raw)
    looked_up = record.keys[len(decoded.message.account_keys) :]
    parse = encoding == "jsonParsed"
    meta = {
        **status(record),
        "fee": record.fee,
        "preBalances": record.before.lamports,
        "postBalances": record.after.lamports,
        "preTokenBalances": _token_balances(record.before),
        "postTokenBalances": _token_balances(record.after),
        "innerInstructions": inner_instructions(record, parse=parse),
        "logMessages": record.logs,
        "rewards": [],
        "computeUnitsConsumed": record.units,
    }
    if not parse:
        meta["loadedAddresses"] = {
            "writable": [key for key in looked_up if key in record.writable],
            "readonly": [key for key in looked_up if key not in record.writable],
        }
    if encoding not in ("json", "jsonParsed"):
        return {"transaction": encoded(record.raw, encoding), "meta": meta}
    signatures = list(map(str, decoded.signatures))
    message = _message(record, decoded, parse=parse)
    return {"transaction": {"signatures": signatures, "message": message}, "meta": meta}


def inner_instructions(record: TransactionRecord, *, parse: bool) -> list[Json]:
    return [
        {"index": index, "instructions": [_instruction(c, record.keys, parse=parse) for c in group]}
        for index, group in enumerate(record.inner)
        if group
    ]


def _token_balances(balances: Balances) -> list[Json]:
    return [
        {
            "accountIndex": each.account_index,
            "mint": each.mint,
            "owner": each.owner,
            "programId": str(TOKEN),
            "uiTokenAmount": token_amount(each.amount, each.decimals),
        }
        for each in balances.tokens
    ]


def _message(record: TransactionRecord, decoded: VersionedTransaction, *, parse: bool) -> Json:
    message, header = decoded.message, decoded.message.header
    own = len(message.account_keys)
    calls = [InnerCall(i.program_id_index, i.accounts, i.data, 1) for i in message.instructions]
    view: Json = {
        "recentBlockhash": str(message.recent_blockhash),
        "instructions": [_instruction(call, record.keys, parse=parse) for call in calls],
    }
    if isinstance(message, MessageV0):
        view["addressTableLookups"] = [
            {
                "accountKey": str(lookup.account_key),
                "writableIndexes": list(lookup.writable_indexes),
                "readonlyIndexes": list(lookup.readonly_indexes),
            }
            for lookup in message.address_table_lookups
        ]
    if parse:
        view["accountKeys"] = [
            {
                "pubkey": key,
                "signer": index < header.num_required_signatures,
                "writable": key in record.writable,
                "source": "transaction" if index < own else "lookupTable",
            }
            for index, key in enumerate(record.keys)
        ]
    else:
        view["accountKeys"] = record.keys[:own]
        view["header"] = json.loads(header.to_json())
    return view


def _instruction(call: InnerCall, keys: Sequence[str], *, parse: bool) -> Json:
    view: Json = {"stackHeight": call.stack_height}
    if not parse:
        view |= {"programIdIndex": call.program_index, "accounts": list(call.accounts)}
        return view | {"data": b58encode(call.data).decode()}
    program, accounts = keys[call.program_index], [keys[index] for index in call.accounts]
    view["programId"] = program
    if program == str(MEMO):
        return view | {"program": "spl-memo", "parsed": call.data.decode(errors="replace")}
    if program == str(TOKEN) and (parsed := _token_instruction(call.data, accounts)):
        return view | {"program": "spl-token", "parsed": parsed}
    return view | {"accounts": accounts, "data": b58encode(call.data).decode()}


def _token_instruction(data: bytes, accounts: Sequence[str]) -> Json | None:
    """The parsed form of an instruction that moves tokens, or None. A node parses more kinds."""
    kind, names = {
        (b"\x03", 9): ("transfer", ("source", "destination", "authority")),
        (b"\x07", 9): ("mintTo", ("mint", "account", "mintAuthority")),
        (b"\x08", 9): ("burn", ("account", "mint", "authority")),
        (b"\x0c", 10): ("transferChecked", ("source", "mint", "destination", "authority")),
    }.get((data[:1], len(data)), (None, ()))
    if kind is None:
        return None
    [amount] = struct.unpack_from("<Q", data, 1)
    size = {"tokenAmount": token_amount(amount, data[9])} if data[9:] else {"amount": str(amount)}
    return {"type": kind, "info": dict(zip(names, accounts, strict=False)) | size}


def reward(record: RewardRecord) -> Json:
    return {
        "pubkey": record.address,
        "lamports": record.lamports,
        "postBalance": record.balance_after,
        "rewardType": "Fee",
        "commission": None,
    }
