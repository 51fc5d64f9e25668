"""Reads the payloads of `batch-settlement`, and makes every check on them that is offline."""

from collections.abc import Mapping
from typing import Any, Final

from tollway.chains.channel_ports import (
    SCHEME,
    ChannelRequest,
    RefundRequest,
    SweepRequest,
    VoucherRequest,
    reason,
)
from tollway.chains.evm import addresses, errors
from tollway.chains.evm.addresses import Accounts
from tollway.chains.evm.schemes import eip3009, fields
from tollway.chains.evm.schemes.batch import wire
from tollway.chains.evm.schemes.batch.deposit import DepositAuthorization
from tollway.chains.evm.schemes.fields import MAX_SIGNATURE_BYTES
from tollway.chains.evm.schemes.ports import MAX_AMOUNT
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.evm.usdc import domain_separator
from tollway.chains.ports import Offer, Refusal, Terms
from tollway.messages.calls import Payment
from tollway.saga.channels.calls import MAX_ROWS, ChannelRefund, Claim, ClaimRow
from tollway.saga.channels.contract import ChannelConfig, Voucher

_DEPOSIT: Final = reason("deposit_payload")
_VOUCHER: Final = reason("voucher_payload")
_CLAIM: Final = reason("claim_payload")
_REFUND: Final = reason("refund_payload")
_SWEEP: Final = reason("settle_payload")

Table = Mapping[str, Any]


class PayloadParser:
    def __init__(self, network: EvmNetwork, accounts: Accounts) -> None:
        self._network = network
        self._accounts = accounts
        self._usdc_domain = domain_separator(network)

    def parse(self, payload: Table, terms: Terms) -> ChannelRequest:
        self._check_token(fields.address(terms.asset, "asset", errors.BAD_TERMS))
        match str(payload.get("type")).strip().lower():
            case "voucher":
                return VoucherRequest(row=self._voucher(payload, terms, _VOUCHER))
            case "deposit":
                row = self._voucher(payload, terms, _DEPOSIT)
                return VoucherRequest(row=row, deposit=self._deposit(payload, row))
            case "refund":
                row = self._voucher(payload, terms, _REFUND)
                return RefundRequest(row=row, refund=self._refund(payload, row))
            case "claim":
                if not (claim := self._claim(payload, _CLAIM)).rows:
                    raise Refusal(_CLAIM, "claims: expected at least one")
                return claim
            case "settle":
                self._check_token(fields.address(payload.get("token"), "token", _SWEEP))
                return SweepRequest(fields.address(payload.get("receiver"), "receiver", _SWEEP))
        detail = "type: expected deposit, voucher, claim, settle or refund"
        raise Refusal(reason("payload_type"), detail)

    def _voucher(self, payload: Table, terms: Terms, code: str) -> ClaimRow:
        config = self._config(payload.get("channelConfig"), "channelConfig", code)
        voucher = fields.table(payload.get("voucher"), "voucher", code)
        id = wire.channel_id(self._network.chain_id, config)
        named = fields.hex_bytes(voucher.get("channelId"), "voucher.channelId", 32, 32, code)
        if named != wire.id_bytes(id):
            raise Refusal(reason("channel_id_mismatch"), f"this channelConfig has the id {id}")
        _check_terms(config, terms)
        ceiling = _amount(voucher.get("maxClaimableAmount"), "voucher.maxClaimableAmount", code)
        signature = _signature(voucher.get("signature"), "voucher.signature", code)
        return self._row(config, Voucher(ceiling, signature), ceiling)

    def _deposit(self, payload: Table, row: ClaimRow) -> Offer:
        deposit = fields.table(payload.get("deposit"), "deposit", _DEPOSIT)
        ways = fields.table(deposit.get("authorization"), "deposit.authorization", _DEPOSIT)
        if not isinstance(signed := ways.get("erc3009Authorization"), Mapping):
            detail = "a deposit needs an erc3009Authorization: USDC does without Permit2"
            raise Refusal(reason("erc3009_authorization_required"), detail)
        if not (amount := _amount(deposit.get("amount"), "deposit.amount", _DEPOSIT)):
            raise Refusal(_DEPOSIT, "deposit.amount: expected more than 0")
        signature, deployment = fields.unwrap(
            _signature(signed.get("signature"), "erc3009Authorization.signature", _DEPOSIT),
            _DEPOSIT,
        )
        authorization = DepositAuthorization(
            channel_id=row.channel_id,
            config=row.config,
            value=amount,
            valid_after=fields.number(signed.get("validAfter"), "validAfter", _DEPOSIT),
            valid_before=fields.number(signed.get("validBefore"), "validBefore", _DEPOSIT),
            salt=fields.hex_bytes(
                signed.get("salt"), "erc3009Authorization.salt", 32, 32, _DEPOSIT
            ),
            signature=signature,
            deployment=deployment,
        )
        payer = row.config.payer
        payment = Payment(
            network=self._network.id,
            identity=f"{self._accounts.usdc}:{payer}:0x{authorization.nonce.hex()}",
            payer=payer,
            pay_to=wire.COLLECTOR,
            amount=amount,
            authorization=authorization.encode_checked(plain=False),
        )
        is_signed = eip3009.is_signed_by(payer, authorization.digest(self._usdc_domain), signature)
        return Offer(payment, is_signed, kind=SCHEME)

    def _refund(self, payload: Table, row: ClaimRow) -> ChannelRefund | None:
        if payload.get("refundNonce") is None:
            return None
        claim = self._claim(payload, _REFUND)
        if any(each.channel_id != row.channel_id for each in claim.rows):
            raise Refusal(_REFUND, "claims: expected only the channel that is refunded")
        if not (amount := _amount(payload.get("amount"), "amount", _REFUND)):
            raise Refusal(reason("refund_amount_invalid"), "amount: expected more than 0")
        return ChannelRefund(
            channel_id=row.channel_id,
            config=row.config,
            amount=amount,
            nonce=_amount(payload.get("refundNonce"), "refundNonce", _REFUND),
            signature=_sellers_signature(payload, "refundAuthorizerSignature", _REFUND),
            claim=claim,
        )

    def _claim(self, payload: Table, code: str) -> Claim:
        given = payload.get("claims") or []
        if not isinstance(given, list) or len(given) > MAX_ROWS:
            raise Refusal(code, f"claims: expected a list of at most {MAX_ROWS}")
        rows = tuple(self._claim_row(each, f"claims[{n}]", code) for n, each in enumerate(given))
        if len({row.channel_id for row in rows}) < len(rows):
            raise Refusal(code, "claims: expected each channel once")
        signature = _sellers_signature(payload, "claimAuthorizerSignature", code)
        return Claim(rows=rows, signature=signature)

    def _claim_row(self, value: object, name: str, code: str) -> ClaimRow:
        given = fields.table(value, name, code)
        voucher = fields.table(given.get("voucher"), f"{name}.voucher", code)
        config = self._config(voucher.get("channel"), f"{name}.voucher.channel", code)
        ceiling = _amount(voucher.get("maxClaimableAmount"), f"{name}.maxClaimableAmount", code)
        total = _amount(given.get("totalClaimed"), f"{name}.totalClaimed", code)
        if total > ceiling:
            raise Refusal(code, f"{name}.totalClaimed: its voucher allows at most {ceiling}")
        signature = _signature(given.get("signature"), f"{name}.signature", code)
        return self._row(config, Voucher(ceiling, signature), total)

    def _row(self, config: ChannelConfig, voucher: Voucher, total: int) -> ClaimRow:
        chain_id = self._network.chain_id
        id = wire.channel_id(chain_id, config)
        row = ClaimRow(channel_id=id, config=config, voucher=voucher, total=total)
        signer = config.payer_authorizer
        if not (config.payer_signs or wire.is_voucher_of(signer, chain_id, row)):
            detail = f"the voucher of {id} is not signed by its payerAuthorizer"
            raise Refusal(reason("voucher_signature"), detail)
        return row

    def _config(self, value: object, name: str, code: str) -> ChannelConfig:
        given = fields.table(value, name, code)

        def party(key: str) -> str:
            return fields.address(given.get(key), f"{name}.{key}", code)

        config = ChannelConfig(
            payer=party("payer"),
            payer_authorizer=party("payerAuthorizer"),
            receiver=party("receiver"),
            receiver_authorizer=party("receiverAuthorizer"),
            token=party("token"),
            withdraw_delay=fields.number(given.get("withdrawDelay"), f"{name}.withdrawDelay", code),
            salt=fields.hex_bytes(given.get("salt"), f"{name}.salt", 32, 32, code),
        )
        self._check_token(config.token)
        if config.withdraw_delay not in wire.WITHDRAW_DELAYS:
            detail = "withdrawDelay: expected 15 minutes to 30 days, in seconds"
            raise Refusal(reason("withdraw_delay_out_of_range"), detail)
        if config.receiver_authorizer == addresses.ZERO:
            raise Refusal(reason("receiver_authorizer_mismatch"), "it has no receiverAuthorizer")
        if self._accounts.is_ours(config.payer):
            raise Refusal(code, "the payer is one of Tollway's own accounts")
        return config

    def _check_token(self, token: str) -> None:
        if token != (usdc := self._accounts.usdc):
            detail = f"the only asset on {self._network.id} is USDC, at {usdc}"
            raise Refusal(reason("token_mismatch"), detail)


def _check_terms(config: ChannelConfig, terms: Terms) -> None:
    """A seller's manager sends no `extra`, so each part of it is checked only where it is given."""
    if config.receiver != fields.address(terms.pay_to, "payTo", errors.BAD_TERMS):
        raise Refusal(reason("receiver_mismatch"), f"it pays {config.receiver}, which is not payTo")
    if (given := terms.extra.get("receiverAuthorizer")) is not None:
        wanted = fields.address(given, "extra.receiverAuthorizer", errors.BAD_TERMS)
        if config.receiver_authorizer != wanted:
            raise Refusal(reason("receiver_authorizer_mismatch"), f"expected {wanted}")
    if (given := terms.extra.get("withdrawDelay")) is not None:
        delay = fields.number(given, "extra.withdrawDelay", errors.BAD_TERMS)
        if config.withdraw_delay != delay:
            raise Refusal(reason("withdraw_delay_mismatch"), f"expected {delay}")


def _amount(value: object, name: str, code: str) -> int:
    if (number := fields.number(value, name, code)) > MAX_AMOUNT:
        raise Refusal(code, f"{name}: expected at most {MAX_AMOUNT}")
    return number


def _signature(value: object, name: str, code: str) -> bytes:
    return fields.hex_bytes(value, name, 0, MAX_SIGNATURE_BYTES, code)


def _sellers_signature(payload: Table, name: str, code: str) -> bytes | None:
    return _signature(payload[name], name, code) or None if payload.get(name) else None
