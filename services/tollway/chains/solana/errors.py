"""What a failed simulation or transaction means.

Error numbers collide across and within programs, so the cause is read from the logs.
"""

import re
from collections.abc import Sequence
from typing import Any, Final

import msgspec

from tollway.chains.ports import Refusal, StaleAttestation
from tollway.chains.solana.addresses import SYSTEM, TOKEN
from tollway.chains.solana.node import Simulation
from tollway.messages.calls import Call, Mint

SIMULATION_FAILED: Final = "transaction_simulation_failed"

_ANCHOR_NAME: Final = re.compile(r"Program log: AnchorError .*Error Code: (\w+)\.")
_FAILED: Final = re.compile(r"Program (\w+) failed: custom program error: (0x[0-9a-f]+)")
_NUMBERED: Final = {
    (str(SYSTEM), 0): "AccountAlreadyInUse",
    (str(SYSTEM), 1): "InsufficientLamports",
    (str(TOKEN), 1): "InsufficientFunds",
    (str(TOKEN), 17): "AccountFrozen",
    (str(TOKEN), 18): "MintDecimalsMismatch",
}

_OUT_OF_GAS: Final = frozenset(
    {
        "AccountNotFound",
        "InsufficientFundsForFee",
        "InsufficientFundsForRent",
        "InsufficientLamports",
    }
)
# A new attestation mends these: it expired, or the attesters or their number changed.
_STALE: Final = frozenset(
    {
        "MessageExpired",
        "InvalidAttesterSignature",
        "InvalidAttestationLength",
        "InvalidSignatureOrderOrDupe",
    }
)
# These lie in the call itself, so no wait mends them.
_LASTING: Final = frozenset(
    {
        "BurnAmountExceeded",
        "InvalidAmount",
        "InvalidDestinationCaller",
        "InvalidDestinationDomain",
        "InvalidMintRecipient",
        "MaxFeeMustBeLessThanAmount",
    }
)


def cause(err: Any, logs: Sequence[str] | None) -> str:
    """The name of the innermost error, where it has one."""
    for line in logs or ():
        if named := _ANCHOR_NAME.match(line):
            return named[1]
        if failed := _FAILED.match(line):
            program, number = failed[1], int(failed[2], 16)
            return _NUMBERED.get((program, number), f"error {number} of program {program}")
    match err:
        case str(name) | {"InstructionError": [_, str(name)]}:
            return name
        case {"InsufficientFundsForRent": _}:
            return "InsufficientFundsForRent"
        case _:
            return msgspec.json.encode(err).decode()


def pull_refusal(simulation: Simulation) -> Refusal:
    name = cause(simulation.err, simulation.logs)
    if name == "AlreadyProcessed":
        return Refusal("duplicate_settlement", "this payment is on chain already", can_heal=True)
    if name == "BlockhashNotFound":
        # A node that lags says the same of a blockhash that is too new for it.
        detail = "the payment's blockhash has expired, or is of another cluster"
        return Refusal(SIMULATION_FAILED, detail, can_heal=True)
    if name in _OUT_OF_GAS:
        return Refusal(SIMULATION_FAILED, "the fee payer is out of SOL", can_heal=True)
    if name == "InsufficientFunds":
        return Refusal(SIMULATION_FAILED, "insufficient funds: the buyer holds too little USDC")
    return Refusal(SIMULATION_FAILED, f"the transfer would fail: {name}")


def refusal(call: Call, simulation: Simulation) -> Refusal:
    """The refusal for a failed simulation of a transaction that we built."""
    name = cause(simulation.err, simulation.logs)
    if name in _STALE and isinstance(call, Mint):
        return StaleAttestation(f"the chain refuses the attestation: {name}")
    if name in _OUT_OF_GAS:
        return Refusal("out_of_gas", "the signer lacks SOL for fee or rent", can_heal=True)
    if name == "InsufficientFunds":
        return Refusal("insufficient_funds", "the source holds too little USDC", can_heal=True)
    return Refusal(SIMULATION_FAILED, f"it would fail: {name}", can_heal=name not in _LASTING)
