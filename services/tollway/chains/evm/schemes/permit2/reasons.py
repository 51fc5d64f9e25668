"""The reasons of x402's SDKs for Permit2, and what each revert of its contracts means."""

from typing import Final

from tollway.chains.evm import abi, errors
from tollway.chains.ports import Refusal

SPENDER: Final = "invalid_permit2_spender"
RECIPIENT: Final = "invalid_permit2_recipient_mismatch"
SIGNATURE: Final = "invalid_permit2_signature"
EXPIRED: Final = "permit2_deadline_expired"
EARLY: Final = "permit2_not_yet_valid"
AMOUNT: Final = "permit2_amount_mismatch"
TOKEN: Final = "permit2_token_mismatch"
NONCE_USED: Final = "permit2_invalid_nonce"
SIMULATION: Final = "permit2_simulation_failed"
OVER_MAXIMUM: Final = "invalid_upto_evm_payload_settlement_exceeds_amount"
PERMIT_FORMAT: Final = "invalid_eip2612_extension_format"
PERMIT_OWNER: Final = "eip2612_from_mismatch"
PERMIT_ASSET: Final = "eip2612_asset_mismatch"
PERMIT_SPENDER: Final = "eip2612_spender_not_permit2"
PERMIT_AMOUNT: Final = "permit2_2612_amount_mismatch"

# By the error's selector: the code, its words, and whether waiting can help.
_ERRORS: Final = {
    f"0x{abi.selector(error).hex()}": meaning
    for error, meaning in {
        "InvalidNonce()": (NONCE_USED, "its nonce is used or invalidated", False),
        "SignatureExpired(uint256)": (EXPIRED, "its deadline has passed", False),
        "PaymentTooEarly()": (EARLY, "it is not valid yet", True),
        "InvalidSigner()": (SIGNATURE, "the payer did not sign it", False),
        "InvalidSignature()": (SIGNATURE, "no key made this signature", False),
        "InvalidSignatureLength()": (SIGNATURE, "a key's signature has 64 or 65 bytes", False),
        "InvalidContractSignature()": (SIGNATURE, "the payer's wallet does not accept it", False),
    }.items()
}


def of_revert(reason: str) -> Refusal:
    if "TRANSFER_FROM_FAILED" in reason:
        return Refusal(errors.NOT_APPROVED, "the payer has not approved Permit2 for this much")
    for selector, (code, detail, can_heal) in _ERRORS.items():
        if selector in reason:
            return Refusal(code, detail, can_heal=can_heal)
    return Refusal(SIMULATION, reason[: errors.MAX_REASON_CHARACTERS])
