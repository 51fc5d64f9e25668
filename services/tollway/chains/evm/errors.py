"""Reason codes, and what each revert text of USDC and CCTP means for the call that met it."""

from typing import Final

from tollway.chains.ports import Refusal, StaleAttestation

# The reasons of x402's Python SDK.
BAD_PAYLOAD: Final = "invalid_payload"
BAD_TERMS: Final = "invalid_payment_requirements"
PAYLOAD_TYPE: Final = "unsupported_payload_type"
NO_DOMAIN: Final = "missing_eip712_domain"
TOKEN_NAME: Final = "invalid_exact_evm_token_name_mismatch"
TOKEN_VERSION: Final = "invalid_exact_evm_token_version_mismatch"
SIGNATURE: Final = "invalid_exact_evm_payload_signature"
RECIPIENT: Final = "invalid_exact_evm_payload_recipient_mismatch"
VALUE: Final = "invalid_exact_evm_payload_authorization_value_mismatch"
BALANCE: Final = "invalid_exact_evm_insufficient_balance"
SIMULATION: Final = "invalid_exact_evm_transaction_simulation_failed"
FACTORY: Final = "eip6492_factory_not_allowed"
DEPLOYMENT: Final = "smart_wallet_deployment_failed"
NOT_APPROVED: Final = "permit2_allowance_required"
PERMIT2_BALANCE: Final = "permit2_insufficient_balance"
PERMIT_EXPIRED: Final = "eip2612_deadline_expired"

# Our own.
ASSET: Final = "unsupported_asset"
PAUSED: Final = "contract_paused"
BLACKLISTED: Final = "account_blacklisted"
NO_GAS: Final = "out_of_gas_funds"
GAS_PRICE: Final = "gas_price_above_ceiling"
NO_KEY: Final = "key_missing"
TREASURY_AHEAD: Final = "treasury_ahead_of_journal"
TREASURY_WINDOW: Final = "treasury_window_full"
TREASURY_SHORT: Final = "treasury_short"
ALLOWANCE: Final = "allowance_too_low"
ALREADY_MINTED: Final = "already_minted"
CCTP_REFUSED: Final = "cctp_refused"
BAD_CALL: Final = "invalid_call"
REVERTED: Final = "reverted"

# A smart wallet chooses its own revert text.
MAX_REASON_CHARACTERS: Final = 200

# A part of the text, the code, and whether waiting can help. The first match decides.
Rules = tuple[tuple[str, str, bool], ...]

_PAYOUT: Final[Rules] = (
    ("Pausable: paused", PAUSED, True),
    ("account is blacklisted", BLACKLISTED, True),
    ("account is on denylist", BLACKLISTED, True),
    ("transfer amount exceeds allowance", ALLOWANCE, True),
    ("transfer amount exceeds balance", TREASURY_SHORT, True),
    ("exceeds minterAllowance", CCTP_REFUSED, True),
    ("Nonce already used", ALREADY_MINTED, False),
    ("the zero address", BAD_CALL, False),
    ("must be nonzero", BAD_CALL, False),
    ("Hook data is empty", BAD_CALL, False),
    ("Max fee must be less than amount", BAD_CALL, False),
    ("exceeds per tx limit", CCTP_REFUSED, False),
    ("exceeds max", CCTP_REFUSED, False),
    ("exceeds amount", CCTP_REFUSED, False),
    ("Insufficient max fee", CCTP_REFUSED, True),
    ("No TokenMessenger for domain", CCTP_REFUSED, False),
    ("not supported", CCTP_REFUSED, False),
    ("nsupported", CCTP_REFUSED, False),
    ("Invalid ", CCTP_REFUSED, False),
    ("ECDSA: ", CCTP_REFUSED, False),
    ("", REVERTED, True),
)

# The length is wrong when Circle has changed the number of signers since it attested.
_STALE: Final = ("Message expired", "not attester", "Invalid attestation length")


def of_payout(reason: str) -> Refusal:
    """The refusal for the revert text of a transfer, burn, mint or upkeep."""
    if any(text in reason for text in _STALE):
        return StaleAttestation(reason)
    return by_rules(_PAYOUT, reason)


def by_rules(rules: Rules, reason: str) -> Refusal:
    """The refusal that the first matching rule gives for a revert text."""
    code, can_heal = next((code, heals) for text, code, heals in rules if text in reason)
    return Refusal(code, reason[:MAX_REASON_CHARACTERS], can_heal=can_heal)
