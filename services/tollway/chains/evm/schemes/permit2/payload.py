"""Reads the payload of a Permit2 payment, and makes every check on it that is offline."""

from collections.abc import Mapping
from typing import Any, Final

from tollway.chains.evm import errors
from tollway.chains.evm.addresses import Accounts
from tollway.chains.evm.contracts import PERMIT2
from tollway.chains.evm.schemes import fields
from tollway.chains.evm.schemes.permit2 import reasons
from tollway.chains.evm.schemes.permit2.transfer import PermittedTransfer, key_that_signed
from tollway.chains.evm.schemes.ports import MAX_AMOUNT, Permit
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.ports import GAS_SPONSORING, UPTO, Offer, Refusal, Terms
from tollway.messages.calls import Payment

KEY: Final = "permit2Authorization"

_QUANTITIES: Final = ("amount", "validAfter", "deadline")


class Permit2Parser:
    """For `upto`, and for the payments under `exact` that have a `permit2Authorization`."""

    def __init__(self, network: EvmNetwork, accounts: Accounts) -> None:
        self._network = network
        self._accounts = accounts

    def parse(self, payload: Mapping[str, Any], terms: Terms) -> Offer:
        is_upto = terms.scheme == UPTO
        kind = UPTO if is_upto else "permit2"
        transfer = self._read(payload, terms, is_upto)
        self._check(transfer, terms, may_be_less=is_upto and terms.is_charge)
        payment = Payment(
            network=self._network.id,
            # Permit2 keeps one set of nonces for each payer, whatever the token and the proxy.
            identity=f"permit2:{transfer.payer}:{transfer.nonce}",
            payer=transfer.payer,
            pay_to=transfer.pay_to,
            amount=terms.amount,
            authorization=transfer.encode(),
            kind=kind,
        )
        digest, signature = transfer.digest_and_signature(self._network)
        return Offer(
            payment,
            signature_checked=key_that_signed(digest, signature) == transfer.payer,
            quantity_fields=_QUANTITIES,
            gas_address=transfer.sender or "",
            kind=kind,
            signed=digest + signature,
            shares_allowance=True,
            is_sponsored=transfer.permit is not None,
        )

    def _read(self, payload: Mapping[str, Any], terms: Terms, is_upto: bool) -> PermittedTransfer:
        given = fields.table(payload.get(KEY), f"payload.{KEY}")
        permitted = fields.table(given.get("permitted"), f"{KEY}.permitted")
        witness = fields.table(given.get("witness"), f"{KEY}.witness")
        wrapped = fields.hex_bytes(
            payload.get("signature"), "signature", 0, fields.MAX_SIGNATURE_BYTES
        )
        signature, deployment = fields.unwrap(wrapped, reasons.SIGNATURE)
        payer = fields.address(given.get("from"), f"{KEY}.from")
        most = fields.number(permitted.get("amount"), "permitted.amount")
        facilitator = witness.get("facilitator")
        transfer = PermittedTransfer(
            payer=payer,
            pay_to=fields.address(witness.get("to"), "witness.to"),
            permitted=most,
            # A charge of zero is never pulled, and a dry run for it has to ask for something.
            amount=terms.amount or 1,
            nonce=_nonce(given.get("nonce")),
            valid_after=fields.number(witness.get("validAfter"), "witness.validAfter"),
            deadline=fields.number(given.get("deadline"), f"{KEY}.deadline"),
            sender=fields.address(facilitator, "witness.facilitator") if is_upto else None,
            signature=signature,
            permit=self._permit(terms.extensions.get(GAS_SPONSORING), payer, most),
            deployment=deployment,
        )
        if fields.address(given.get("spender"), f"{KEY}.spender") != transfer.proxy.address:
            raise Refusal(reasons.SPENDER, f"the spender must be {transfer.proxy.address}")
        if fields.address(permitted.get("token"), "permitted.token") != self._accounts.usdc:
            raise Refusal(reasons.TOKEN, f"permitted.token must be USDC, at {self._accounts.usdc}")
        return transfer

    def _check(self, transfer: PermittedTransfer, terms: Terms, may_be_less: bool) -> None:
        usdc, most = self._accounts.usdc, transfer.permitted
        if fields.address(terms.asset, "asset", errors.BAD_TERMS) != usdc:
            raise Refusal(errors.ASSET, f"the only asset on {self._network.id} is USDC, at {usdc}")
        if transfer.pay_to != fields.address(terms.pay_to, "payTo", errors.BAD_TERMS):
            raise Refusal(reasons.RECIPIENT, f"it pays {transfer.pay_to}, which is not payTo")
        if not (least := 0 if may_be_less else 1) <= terms.amount <= MAX_AMOUNT:
            raise Refusal(errors.BAD_TERMS, f"amount: expected {least} to {MAX_AMOUNT}")
        if may_be_less and terms.amount > most:
            raise Refusal(reasons.OVER_MAXIMUM, f"the charge is above the maximum, {most}")
        if not may_be_less and terms.amount != most:
            raise Refusal(reasons.AMOUNT, f"it is for {most}, not {terms.amount}")
        if self._accounts.is_ours(transfer.payer):
            raise Refusal(errors.BAD_PAYLOAD, "the payer is one of Tollway's own accounts")

    def _permit(self, extension: object, payer: str, permitted: int) -> Permit | None:
        info = extension.get("info") if isinstance(extension, Mapping) else None
        # A buyer that has an allowance, or cannot read its nonce, echoes the extension unsigned.
        if not isinstance(info, Mapping) or not info.get("signature"):
            return None
        where, malformed = f"{GAS_SPONSORING}.info", reasons.PERMIT_FORMAT
        for name, expected, code in (
            ("from", payer, reasons.PERMIT_OWNER),
            ("asset", self._accounts.usdc, reasons.PERMIT_ASSET),
            ("spender", PERMIT2, reasons.PERMIT_SPENDER),
        ):
            if fields.address(info.get(name), f"{where}.{name}", malformed) != expected:
                raise Refusal(code, f"{where}.{name} must be {expected}")
        permit = Permit(
            value=fields.number(info.get("amount"), f"{where}.amount", malformed),
            nonce=fields.number(info.get("nonce"), f"{where}.nonce", malformed),
            deadline=fields.number(info.get("deadline"), f"{where}.deadline", malformed),
            signature=fields.hex_bytes(info["signature"], f"{where}.signature", 65, 65, malformed),
        )
        if permit.value != permitted:
            raise Refusal(reasons.PERMIT_AMOUNT, f"{where}.amount must be {permitted}")
        return permit


def _nonce(value: object) -> int:
    """The SDKs send it in decimal, and the specification's examples have it in hex."""
    name = f"{KEY}.nonce"
    if isinstance(value, str) and value.strip().lower().startswith("0x"):
        return int.from_bytes(fields.hex_bytes(value, name, 1, 32))
    return fields.number(value, name)
