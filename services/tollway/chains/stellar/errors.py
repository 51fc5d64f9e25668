"""What a failed simulation means, and what to do about it."""

import re
from typing import Final

from tollway.chains.ports import Refusal, StaleAttestation, Unavailable

NO_ALLOWANCE: Final = "Contract, #9"
FROZEN: Final = "Contract, #11"
NONCE_USED: Final = "Auth, ExistingValue"

_HOST_ERROR: Final = re.compile(r"Error\((\w+, #?\w+)\)")

# A node takes an entry that it failed to read for one that is absent. That cannot cause these.
_CERTAIN: Final = (NONCE_USED, "Auth, InvalidInput", "Contract, #1000", "Contract, #6908")
# A contract, or a part of its own state, is absent. Only a node's failed read makes ours seem so.
_UNREAD: Final = "Storage, MissingValue"

_STALE: Final = {
    "Contract, #6000": "the number of signatures that CCTP asks for has changed",
    "Contract, #6001": "the attestation's signatures are not those of this message",
    "Contract, #6002": "a signer of the attestation is not an attester",
    "Contract, #6003": "a signature of the attestation cannot be read",
    "Contract, #7117": "the attestation has expired",
}

# Code, explanation, and whether waiting can mend it.
_KNOWN: Final[dict[str, tuple[str, str, bool]]] = {
    NONCE_USED: ("authorization_used", "the authorization's nonce has been used", False),
    "Auth, InvalidInput": ("authorization_expired", "the authorization has expired", False),
    "Auth, InvalidAction": ("invalid_signature", "the payer has not authorized this", False),
    "Contract, #6": ("no_account", "an account does not exist", True),
    "Contract, #10": (
        "insufficient_funds",
        "the sender has too little USDC, or the recipient's trustline is full",
        True,
    ),
    FROZEN: ("trustline_not_authorized", "the issuer has frozen a trustline", True),
    "Contract, #13": ("no_trustline", "an account has no USDC trustline", True),
    "Contract, #1000": ("paused", "CCTP is paused", True),
    "Contract, #6100": ("denylisted", "CCTP has denylisted the treasury", True),
    "Contract, #6202": ("amount_too_small", "the amount cannot bear CCTP's minimum fee", False),
    "Contract, #6303": ("burn_limit", "CCTP's limit for one burn is zero", True),
    "Contract, #6304": ("burn_limit", "the amount is above CCTP's limit for one burn", False),
    "Contract, #6905": ("wrong_domain", "the message is for another chain", False),
    "Contract, #6906": ("wrong_caller", "the message names another caller", False),
    "Contract, #6908": ("already_minted", "the message has been delivered", False),
    "Contract, #7104": ("fee_above_amount", "the most fee allowed is not below the amount", False),
    "Contract, #7105": ("max_fee_too_low", "CCTP asks for a higher fee", True),
    "Contract, #7106": ("unknown_domain", "CCTP does not know the destination", False),
    "Contract, #7118": ("amount_too_small", "the amount is below a millionth of a USDC", False),
}


def is_the_calls_failure(text: str) -> bool:
    """False where a simulation's error is the node's own, such as a full queue."""
    found = _HOST_ERROR.search(text)
    return found is not None and not found[1].endswith("InternalError")


def host_error(text: str) -> str:
    """The host error in a failed simulation's text, such as `Contract, #10`."""
    if (found := _HOST_ERROR.search(text)) and is_the_calls_failure(text):
        return found[1]
    raise Unavailable(f"the node could not simulate: {text[:200]}")


def may_be_a_failed_read(text: str) -> bool:
    return host_error(text) not in _CERTAIN


def refusal(text: str) -> Refusal:
    if (error := host_error(text)) == _UNREAD:
        raise Unavailable(f"the node's simulation misses a contract's own state ({error})")
    if error in _STALE:
        return StaleAttestation(_STALE[error])
    code, detail, can_heal = _KNOWN.get(error, ("call_failed", "the call would fail", True))
    return Refusal(code, f"{detail} ({error})", can_heal=can_heal)
