"""Reads the payload of an `exact` payment, and makes every check on it that is offline."""

from collections.abc import Mapping
from typing import Any, Final

from tollway.chains.evm import errors
from tollway.chains.evm.addresses import Accounts
from tollway.chains.evm.schemes import fields
from tollway.chains.evm.schemes.exact.authorization import Authorization
from tollway.chains.evm.schemes.ports import MAX_AMOUNT
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.evm.usdc import domain_separator
from tollway.chains.ports import Offer, Refusal, Terms
from tollway.messages.calls import Payment

_QUANTITIES: Final = ("value", "validAfter", "validBefore")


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
        if fields.address(terms.asset, "asset", errors.BAD_TERMS) != usdc:
            raise Refusal(errors.ASSET, f"the only asset on {network.id} is USDC, at {usdc}")
        name, version = terms.extra.get("name"), terms.extra.get("version")
        if not name or not version:
            raise Refusal(errors.NO_DOMAIN, "extra must hold the token's EIP-712 name and version")
        if name != network.eip712_name:
            raise Refusal(errors.TOKEN_NAME, f"extra.name must be {network.eip712_name!r}")
        if str(version) != network.eip712_version:
            raise Refusal(errors.TOKEN_VERSION, f"extra.version must be {network.eip712_version!r}")

    def _check_transfer(self, authorization: Authorization, terms: Terms) -> None:
        if authorization.pay_to != fields.address(terms.pay_to, "payTo", errors.BAD_TERMS):
            raise Refusal(errors.RECIPIENT, f"it pays {authorization.pay_to}, which is not payTo")
        if not 0 < terms.amount <= MAX_AMOUNT:
            raise Refusal(errors.BAD_TERMS, f"amount: expected 1 to {MAX_AMOUNT}")
        if authorization.value != terms.amount:
            raise Refusal(errors.VALUE, f"it is for {authorization.value}, not {terms.amount}")
        if self._accounts.is_ours(authorization.payer):
            raise Refusal(errors.BAD_PAYLOAD, "the payer is one of Tollway's own accounts")


def _refuse_other_methods(payload: Mapping[str, Any], terms: Terms) -> None:
    method = str(terms.extra.get("assetTransferMethod") or "eip3009").strip().lower()
    if method not in ("eip3009", "permit2"):
        raise Refusal(errors.PAYLOAD_TYPE, "assetTransferMethod must be eip3009 or permit2")
    if method == "permit2":
        raise Refusal(errors.PAYLOAD_TYPE, "the seller asks for Permit2, and the payload is not")
    if "permit2Authorization" in payload:
        raise Refusal(errors.PAYLOAD_TYPE, "the seller asks for EIP-3009, and this is Permit2")


def _authorization(payload: Mapping[str, Any]) -> Authorization:
    given = fields.table(payload.get("authorization"), "payload.authorization")
    signature, deployment = fields.unwrap(
        fields.hex_bytes(payload.get("signature"), "signature", 0, fields.MAX_SIGNATURE_BYTES)
    )
    return Authorization(
        payer=fields.address(given.get("from"), "authorization.from"),
        pay_to=fields.address(given.get("to"), "authorization.to"),
        value=fields.number(given.get("value"), "authorization.value"),
        valid_after=fields.number(given.get("validAfter"), "authorization.validAfter"),
        valid_before=fields.number(given.get("validBefore"), "authorization.validBefore"),
        nonce=fields.hex_bytes(given.get("nonce"), "authorization.nonce", 32, 32),
        signature=signature,
        deployment=deployment,
    )
