"""A payer's balance, and which of its payments that balance already lacks."""

from base64 import b64encode
from collections.abc import Sequence
from typing import Final

from solders.pubkey import Pubkey

from tollway.chains.ports import Funds, Unavailable
from tollway.chains.rpc import JsonRpc
from tollway.messages.calls import Payment

# No call reads both at one slot, so they are read again while the balance moves.
MAX_READS: Final = 3

_NEWEST: Final = {"commitment": "processed"}


async def read_funds(rpc: JsonRpc, account: Pubkey, payments: Sequence[Payment]) -> Funds:
    """If the balance never rests, the doubt goes to the payer: the puller simulates again."""
    balance, slot = await _balance(rpc, account)
    funds = Funds(balance)
    for _ in range(MAX_READS if payments else 0):
        funds = Funds(balance, await _spent(rpc, payments, slot))
        balance, slot = await _balance(rpc, account)
        if balance == funds.balance:
            break
    return funds


async def _balance(rpc: JsonRpc, account: Pubkey) -> tuple[int, int]:
    """With the slot at which it held."""
    match await rpc.call("getTokenAccountBalance", [str(account), _NEWEST]):
        case {"context": {"slot": int(slot)}, "value": {"amount": str(amount)}}:
            return int(amount), slot
    raise Unavailable(f"the node does not show the balance of {account}")


async def _spent(rpc: JsonRpc, payments: Sequence[Payment], min_slot: int) -> frozenset[str]:
    """A payment's hash needs the fee payer's key, but a simulation knows its message."""
    options = {"encoding": "base64", "sigVerify": False, "minContextSlot": min_slot, **_NEWEST}
    replies = await rpc.batch(
        [("simulateTransaction", [b64encode(p.authorization).decode(), options]) for p in payments]
    )
    spent = set()
    for payment, reply in zip(payments, replies, strict=True):
        match reply:
            case {"value": {"err": error}}:
                if error in ("AlreadyProcessed", "BlockhashNotFound"):
                    spent.add(payment.identity)
            case _:
                raise Unavailable("the node could not simulate a payment that is under way")
    return frozenset(spent)
