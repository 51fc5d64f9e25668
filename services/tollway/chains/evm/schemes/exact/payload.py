"""Reads the payload of an `exact` payment, and makes every check on it that is offline."""

import re
from collections.abc import Mapping
from typing import Any, Final

from eth_abi.abi import decode
from eth_abi.exceptions import DecodingError

from tollway.chains.evm import addresses, errors
from tollway.chains.evm.addresses import Accounts
from tollway.chains.evm.node import Invocation
from tollway.chains.evm.schemes.exact.authorization import Authorization
from tollway.chains.evm.schemes.ports import MAX_AMOUNT
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.evm.usdc import domain_separator
from tollway.chains.ports import Offer, Refusal, Terms
from tollway.messages.calls import Payment

# A passkey wallet's signature with its deployment takes about 2 KB.
MAX_SIGNATURE_BYTES: Final = 8192

_QUANTITIES: Final = ("value", "validAfter", "validBefore")
_ERC_6492_SUFFIX: Final = bytes.fromhex("6492" * 16)
_DECIMAL: Final = re.compile(r"[0-9]{1,78}")
_HEX: Final = re.compile(r"(?:0[xX])?([0-9a-fA-F]*)")


class PayloadParser:
    def __init__(self, network: EvmNetwork, accounts: Accounts) -> None:
        self._network = network
        self._accounts = accounts
        self._domain = domain_separator(network)

    def parse(self, payload: Mapping[str, Any], terms: Terms) -> Offer:
        _refuse_other_methods(payload, terms)
        authorization = _authorization(payload)
        self._check_token(terms)
        self._check_transfer(authorization, terms)
        nonce = f"0x{authorization.nonce.hex()}"
        payment = Payment(
            network=self._network.id,
            identity=f"{self._accounts.usdc}:{authorization.payer}:{nonce}",
            payer=authorization.payer,
            pay_to=authorization.pay_to,
            amount=authorization.value,
            authorization=authorization.encode(),
        )
        is_signed = authorization.is_signed_by_payer(self._domain)
        return Offer(payment, is_signed, challenge_hash=nonce, quantity_fields=_QUANTITIES)

    def _check_token(self, terms: Terms) -> None:
        network, usdc = self._network, self._accounts.usdc
        if _address(terms.asset, "asset", errors.BAD_TERMS) != usdc:
            raise Refusal(errors.ASSET, f"the only asset on {network.id} is USDC, at {usdc}")
        name, version = terms.extra.get("name"), terms.extra.get("version")
        if not name or not version:
            raise Refusal(errors.NO_DOMAIN, "extra must hold the token's EIP-712 name and version")
        if name != network.eip712_name:
            raise Refusal(errors.TOKEN_NAME, f"extra.name must be {network.eip712_name!r}")
        if str(version) != network.eip712_version:
            raise Refusal(errors.TOKEN_VERSION, f"extra.version must be {network.eip712_version!r}")

    def _check_transfer(self, authorization: Authorization, terms: Terms) -> None:
        if authorization.pay_to != _address(terms.pay_to, "payTo", errors.BAD_TERMS):
            raise Refusal(errors.RECIPIENT, f"it pays {authorization.pay_to}, which is not payTo")
        if not 0 < terms.amount <= MAX_AMOUNT:
            raise Refusal(errors.BAD_TERMS, f"amount: expected 1 to {MAX_AMOUNT}")
        if authorization.value != terms.amount:
            raise Refusal(errors.VALUE, f"it is for {authorization.value}, not {terms.amount}")
        if self._accounts.is_ours(authorization.payer):
            raise Refusal(errors.BAD_PAYLOAD, "the payer is one of Tollway's own accounts")


def _refuse_other_methods(payload: Mapping[str, Any], terms: Terms) -> None:
    method = str(terms.extra.get("assetTransferMethod") or "eip3009").strip().lower()
    if method == "permit2" or "permit2Authorization" in payload:
        raise Refusal(errors.PAYLOAD_TYPE, "Permit2 is not supported: use EIP-3009")
    if method != "eip3009":
        raise Refusal(errors.PAYLOAD_TYPE, "the only assetTransferMethod is eip3009")


def _authorization(payload: Mapping[str, Any]) -> Authorization:
    fields = payload.get("authorization")
    if not isinstance(fields, Mapping):
        raise Refusal(errors.BAD_PAYLOAD, "payload.authorization: expected an object")
    signature, deployment = _unwrap(
        _bytes(payload.get("signature"), "signature", 0, MAX_SIGNATURE_BYTES)
    )
    return Authorization(
        payer=_address(fields.get("from"), "authorization.from"),
        pay_to=_address(fields.get("to"), "authorization.to"),
        value=_number(fields.get("value"), "authorization.value"),
        valid_after=_number(fields.get("validAfter"), "authorization.validAfter"),
        valid_before=_number(fields.get("validBefore"), "authorization.validBefore"),
        nonce=_bytes(fields.get("nonce"), "authorization.nonce", 32, 32),
        signature=signature,
        deployment=deployment,
    )


def _unwrap(signature: bytes) -> tuple[bytes, Invocation | None]:
    if not signature.endswith(_ERC_6492_SUFFIX):
        return signature, None
    try:
        factory, data, inner = decode(["address", "bytes", "bytes"], signature[:-32])
    except (DecodingError, OverflowError):
        raise Refusal(errors.SIGNATURE, "the ERC-6492 wrapper is malformed") from None
    return inner, Invocation(addresses.address(factory), data)


def _address(value: object, name: str, code: str = errors.BAD_PAYLOAD) -> str:
    try:
        return addresses.address(value if isinstance(value, str) else "")
    except ValueError as error:
        raise Refusal(code, f"{name}: {error}") from None


def _number(value: object, name: str) -> int:
    if isinstance(value, str) and _DECIMAL.fullmatch(value.strip()):
        value = int(value.strip())
    if type(value) is not int or not 0 <= value < 2**256:
        raise Refusal(errors.BAD_PAYLOAD, f"{name}: expected a whole number that fits a uint256")
    return value


def _bytes(value: object, name: str, least: int, most: int) -> bytes:
    match = _HEX.fullmatch(value.strip()) if isinstance(value, str) else None
    if not match or len(match[1]) % 2 or not least <= len(match[1]) // 2 <= most:
        size = most if least == most else f"at most {most}"
        raise Refusal(errors.BAD_PAYLOAD, f"{name}: expected {size} bytes in hex")
    return bytes.fromhex(match[1])
