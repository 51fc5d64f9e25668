"""The channel contract's addresses, digests, calls and events. No I/O."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate
from typing import Final

from eth_abi.abi import encode

from tollway.chains.channel_ports import reason
from tollway.chains.evm import abi, contracts, errors
from tollway.chains.evm.hashing import keccak
from tollway.chains.evm.node import Invocation, Log
from tollway.chains.evm.schemes import eip3009
from tollway.chains.evm.usdc import DOMAIN_TYPE
from tollway.chains.ports import Refusal, Unavailable
from tollway.saga.channels.calls import MAX_ROWS, ChannelRefund, ClaimRow
from tollway.saga.channels.contract import ChannelConfig, ChannelState, Claimed

CONTRACT: Final = contracts.CHANNELS
COLLECTOR: Final = contracts.COLLECTOR
WITHDRAW_DELAYS: Final = range(15 * 60, 30 * 86400 + 1)

CLAIMED: Final = abi.topic("Claimed(bytes32,address,uint128,uint128)")
# Each has its channel's id as its first topic.
CHANNEL_EVENTS: Final = (
    CLAIMED,
    abi.topic("Deposited(bytes32,address,uint128,uint128)"),
    abi.topic("Refunded(bytes32,address,uint128)"),
    abi.topic("WithdrawInitiated(bytes32,uint128,uint40)"),
    abi.topic("WithdrawFinalized(bytes32,address,uint128)"),
)

_CONFIG: Final = "(address,address,address,address,address,uint40,bytes32)"
_ROWS: Final = f"(({_CONFIG},uint128),bytes,uint128)[]"
_CONFIG_TYPE: Final = keccak(
    b"ChannelConfig(address payer,address payerAuthorizer,address receiver,"
    b"address receiverAuthorizer,address token,uint40 withdrawDelay,bytes32 salt)"
)
_VOUCHER_TYPE: Final = keccak(b"Voucher(bytes32 channelId,uint128 maxClaimableAmount)")
_REFUND_TYPE: Final = keccak(b"Refund(bytes32 channelId,uint256 nonce,uint128 amount)")
_ENTRY: Final = b"ClaimEntry(bytes32 channelId,uint128 maxClaimableAmount,uint128 totalClaimed)"
_ENTRY_TYPE: Final = keccak(_ENTRY)
_BATCH_TYPE: Final = keccak(b"ClaimBatch(ClaimEntry[] claims)" + _ENTRY)
_STATE_VIEWS: Final = ("channels(bytes32)", "pendingWithdrawals(bytes32)", "refundNonce(bytes32)")
_CLAIM: Final = f"claimWithSignature({_ROWS},bytes)"
_SWEEP: Final = "settle(address,address)"
_ACTIONS: Final = {abi.selector(_CLAIM): "claim", abi.selector(_SWEEP): "settle"}
_ERRORS: Final = (
    "InvalidSignature",
    "NotReceiverAuthorizer",
    "ClaimExceedsBalance",
    "InvalidRefundNonce",
)
# A row takes about 25,000 gas, and a refund with its claim 132,000. Unused gas is not charged.
_BASE_GAS: Final = 160_000
_ROW_GAS: Final = 32_000
_ROW_BYTES: Final = 480


def id_bytes(channel_id: str) -> bytes:
    return bytes.fromhex(channel_id[2:])


# Digests


def channel_id(chain_id: int, config: ChannelConfig) -> str:
    return "0x" + _digest(chain_id, _CONFIG_TYPE, *_fields(config)).hex()


def voucher_digest(chain_id: int, row: ClaimRow) -> bytes:
    return _digest(chain_id, _VOUCHER_TYPE, id_bytes(row.channel_id), row.voucher.ceiling)


def is_voucher_of(signer: str, chain_id: int, row: ClaimRow) -> bool:
    """The contract is as strict about a signature's form as the token."""
    return eip3009.is_signed_by(signer, voucher_digest(chain_id, row), row.voucher.signature)


def claim_digest(chain_id: int, rows: Iterable[ClaimRow]) -> bytes:
    entries = (
        keccak(abi.words(_ENTRY_TYPE, id_bytes(row.channel_id), row.voucher.ceiling, row.total))
        for row in rows
    )
    return _digest(chain_id, _BATCH_TYPE, keccak(b"".join(entries)))


def refund_digest(chain_id: int, refund: ChannelRefund) -> bytes:
    return _digest(chain_id, _REFUND_TYPE, id_bytes(refund.channel_id), refund.nonce, refund.amount)


def _digest(chain_id: int, *words: abi.Word) -> bytes:
    return keccak(b"\x19\x01" + _domain(chain_id) + keccak(abi.words(*words)))


@cache
def _domain(chain_id: int) -> bytes:
    name, version = keccak(b"x402 Batch Settlement"), keccak(b"1")
    return keccak(abi.words(keccak(DOMAIN_TYPE), name, version, chain_id, CONTRACT))


# Calldata


def deposit(config: ChannelConfig, amount: int, collector_data: bytes) -> bytes:
    head = abi.words(*_fields(config), amount, COLLECTOR)
    signature = f"deposit({_CONFIG},uint128,address,bytes)"
    return abi.calldata(signature, head, len(head) + 32, dynamic(collector_data))


def claim(rows: Iterable[ClaimRow], signature: bytes) -> bytes:
    values = [((_fields(r.config), r.voucher.ceiling), r.voucher.signature, r.total) for r in rows]
    arguments = encode([_ROWS, "bytes"], [values, signature])
    return abi.calldata(_CLAIM, arguments)


def refund(work: ChannelRefund, signature: bytes) -> bytes:
    head = abi.words(*_fields(work.config), work.amount, work.nonce)
    name = f"refundWithSignature({_CONFIG},uint128,uint256,bytes)"
    return abi.calldata(name, head, len(head) + 32, dynamic(signature))


def sweep(receiver: str, token: str) -> bytes:
    return abi.calldata(_SWEEP, receiver, token)


def in_turn(calls: Sequence[bytes]) -> bytes:
    """One call that makes all of these, or none."""
    if len(calls) == 1:
        return calls[0]
    tails = list(map(dynamic, calls))
    offsets = accumulate(map(len, tails[:-1]), initial=32 * len(calls))
    return abi.calldata("multicall(bytes[])", 32, len(calls), *offsets, *tails)


def dynamic(data: bytes) -> bytes:
    """The tail of an argument of the type `bytes`."""
    return abi.word(len(data)) + data + bytes(-len(data) % 32)


def usual_gas(calldata: bytes) -> int:
    """Enough for any claim, refund or sweep whose vouchers a plain key signed."""
    return _BASE_GAS + _ROW_GAS * min(len(calldata) // _ROW_BYTES, MAX_ROWS)


def refusal(calldata: bytes, text: str) -> Refusal:
    """What the revert of a claim, a refund or a sweep means."""
    name = next((name for name in _ERRORS if abi.selector(f"{name}()").hex() in text), text)
    action = _ACTIONS.get(calldata[:4], "refund")
    rules = (
        ("Pausable: paused", errors.PAUSED, True),
        ("account is blacklisted", errors.BLACKLISTED, True),
        ("", reason(f"{action}_simulation_failed"), False),
    )
    return errors.by_rules(rules, name)


def _fields(c: ChannelConfig) -> tuple[abi.Word, ...]:
    parties = (c.payer, c.payer_authorizer, c.receiver, c.receiver_authorizer)
    return (*parties, c.token, c.withdraw_delay, c.salt)


# Views and events


def states_question(ids: Iterable[str]) -> Invocation:
    views = [abi.calldata(view, id_bytes(id)) for id in ids for view in _STATE_VIEWS]
    return Invocation(CONTRACT, in_turn(views))


def states_in(answer: bytes, ids: Sequence[str]) -> dict[str, ChannelState]:
    """The answer has two words, an offset for each view, and then each view's length and words."""
    count, states = len(ids), {}
    tails = numbers(answer, 2 + 11 * count)[2 + 3 * count :]
    for place, id in enumerate(ids):
        _, balance, claimed, _, withdrawing, started, _, nonce = tails[8 * place : 8 * place + 8]
        states[id] = ChannelState(
            balance=balance,
            claimed=claimed,
            withdrawing=withdrawing,
            withdrawal_started=started,
            refund_nonce=nonce,
        )
    return states


def receivable_question(receiver: str, token: str) -> Invocation:
    return Invocation(CONTRACT, abi.calldata("receivers(address,address)", receiver, token))


def numbers(answer: bytes, count: int) -> list[int]:
    if len(answer) != 32 * count:
        raise Unavailable(f"the node knows no channel contract at {CONTRACT}")
    return [int.from_bytes(answer[start : start + 32]) for start in range(0, len(answer), 32)]


def claims_in(logs: Iterable[Log]) -> list[Claimed]:
    claims = []
    for log in logs:
        if log.address == CONTRACT and log.topics[:1] == (CLAIMED,):
            amount, total = numbers(log.data, 2)
            claims.append(
                Claimed(
                    channel_id="0x" + log.topics[1].hex(),
                    start=total - amount,
                    total=total,
                    tx_hash=log.transaction_hash,
                    height=int(log.block_number),
                )
            )
    return claims
