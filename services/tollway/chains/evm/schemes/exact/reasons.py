"""The reason codes that are EIP-3009's own, and what each revert text of a pull means."""

from typing import Final

from tollway.chains.evm import errors
from tollway.chains.ports import Refusal

EXPIRED: Final = "invalid_exact_evm_payload_authorization_valid_before"
EARLY: Final = "invalid_exact_evm_payload_authorization_valid_after"
NONCE_USED: Final = "invalid_exact_evm_nonce_already_used"

_PULL: Final[errors.Rules] = (
    ("Pausable: paused", errors.PAUSED, True),
    ("account is blacklisted", errors.BLACKLISTED, True),
    ("authorization is not yet valid", EARLY, True),
    ("authorization is expired", EXPIRED, False),
    ("authorization is used or canceled", NONCE_USED, False),
    ("invalid signature", errors.SIGNATURE, False),
    ("transfer amount exceeds balance", errors.BALANCE, False),
    ("", errors.SIMULATION, False),
)


def of_pull(reason: str) -> Refusal:
    return errors.by_rules(_PULL, reason)
