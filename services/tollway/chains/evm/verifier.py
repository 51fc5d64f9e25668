"""Decides for the gateway whether a payment can be pulled."""

import re
from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Any, Final

from eth_abi.abi import encode
from msgspec.structs import replace

from tollway.chains.evm import abi, addresses, errors
from tollway.chains.evm.client import EvmClient
from tollway.chains.evm.node import Block, Invocation, Reverted
from tollway.chains.evm.schemes.exact.authorization import Authorization, domain_separator
from tollway.chains.evm.schemes.exact.payload import MAX_AMOUNT, PayloadParser
from tollway.chains.evm.simulator import USUAL_GAS
from tollway.chains.ports import (
    MAX_STATE_AGE_SECONDS,
    MAX_STRANGERS_PULL_SECONDS,
    Funds,
    NeedsUpkeep,
    Offer,
    Refusal,
    Terms,
    Unavailable,
)
from tollway.messages.calls import MintTarget, Payment, Pull

# As in x402's own facilitators: time for the pull to reach a block.
EXPIRY_MARGIN_SECONDS: Final = 6
# How long to wait for a chain whose clock has not reached `validAfter`, when ours has.
CHAIN_CLOCK_WAIT_SECONDS: Final = 2.5

_ERC_1271: Final = abi.selector("isValidSignature(bytes32,bytes)")
_WORD: Final = re.compile(r"0x[0-9a-fA-F]{64}")


class EvmVerifier:
    schemes = ("exact",)

    def __init__(self, client: EvmClient) -> None:
        self._client = client
        self._parser = PayloadParser(client.network, client.accounts)

    def supported_extra(self) -> Mapping[str, Any]:
        return {}

    def address(self, text: str) -> str:
        return addresses.address(text)

    def wallet(self, text: str) -> str:
        return self._client.accounts.wallet(text)

    def mint_target(self, wallet: str) -> MintTarget:
        return MintTarget(recipient=addresses.padded(addresses.address(wallet)))

    def parse(self, payload: Mapping[str, Any], terms: Terms) -> Offer:
        return self._parser.parse(payload, terms)

    async def check(self, offer: Offer, terms: Terms) -> Payment:
        client, authorization = self._client, Authorization.of(offer.payment)
        margin = max(EXPIRY_MARGIN_SECONDS, client.network.block_seconds)
        await client.simulator.check_window(authorization, margin)
        anchor = int((await client.heads.recent()).number)
        try:
            gas = await self._simulate(authorization)
        except Refusal as refusal:
            if refusal.code != errors.NONCE_USED:
                raise
            if (landed_in := await self._submitted_by_another(offer)) is None:
                raise
            return replace(offer.payment, anchor=landed_in, checked_at=client.clock())
        limit = await client.gas.limit(client.calls.usdc.pull(authorization), gas)
        await client.gas.require(client.accounts.gas, limit)
        plain = offer.signature_checked and gas == USUAL_GAS[Pull]
        return replace(
            offer.payment,
            authorization=replace(authorization, plain=plain).encode(),
            anchor=anchor,
            checked_at=client.clock(),
        )

    async def room(self, wallet: str) -> int:
        self._refuse_barred(wallet, *await self._views(self._bars(wallet)))
        return MAX_AMOUNT

    async def mint_room(self, wallet: str) -> int:
        client, cctp = self._client, self._client.calls.cctp
        head = await client.heads.latest()
        *bars, minter = await self._views([*self._bars(wallet), cctp.local_minter()], head)
        self._refuse_barred(wallet, *bars)
        if any(await self._views(cctp.pauses(addresses.from_bytes(minter.to_bytes(32))), head)):
            raise Refusal(errors.PAUSED, f"CCTP is paused on {client.network.id}", can_heal=True)
        if client.clock().timestamp() - head.timestamp > MAX_STATE_AGE_SECONDS:
            raise Unavailable(f"the node of {client.network.id} has fallen behind")
        return MAX_AMOUNT

    async def funds(self, payer: str, payments: Sequence[Payment] = ()) -> Funds:
        client, usdc = self._client, self._client.calls.usdc
        if not payments:
            return Funds(await client.node.view(usdc.balance_of(payer)))
        head, signed = await client.heads.latest(), list(map(Authorization.of, payments))
        questions = [usdc.balance_of(payer), *map(usdc.is_spent, signed)]
        balance, *used = await self._views(questions, head)
        spent = (
            payment.identity
            for payment, authorization, is_used in zip(payments, signed, used, strict=True)
            if is_used or authorization.valid_before <= head.timestamp
        )
        return Funds(balance, frozenset(spent))

    def _bars(self, wallet: str) -> list[Invocation]:
        usdc = self._client.calls.usdc
        return [usdc.is_blacklisted(addresses.address(wallet)), usdc.is_paused()]

    def _refuse_barred(self, wallet: str, blacklisted: int, paused: int) -> None:
        if blacklisted:
            raise Refusal(errors.BLACKLISTED, f"USDC has blacklisted {wallet}", can_heal=True)
        if paused:
            detail = f"USDC is paused on {self._client.network.id}"
            raise Refusal(errors.PAUSED, detail, can_heal=True)

    async def _views(self, questions: Sequence[Invocation], at: Block | None = None) -> list[int]:
        """The word that each is answered with, in one request."""
        block = {"blockHash": at.hash} if at else "latest"
        words = await self._client.rpc.batch([("eth_call", [q.wire(), block]) for q in questions])
        if not all(isinstance(word, str) and _WORD.fullmatch(word) for word in words):
            raise Unavailable(f"the node of {self._client.network.id} left a question unanswered")
        return [int(word, 16) for word in words]

    async def _simulate(self, authorization: Authorization) -> int:
        deadline = monotonic() + CHAIN_CLOCK_WAIT_SECONDS
        while True:
            try:
                return await self._client.simulator.pull(authorization)
            except NeedsUpkeep:
                return self._client.network.max_gas
            except Refusal as refusal:
                if refusal.code != errors.EARLY or monotonic() > deadline:
                    raise
            await self._client.heads.next_block()

    async def _submitted_by_another(self, offer: Offer) -> int | None:
        """The block in which a stranger made this very pull into the treasury."""
        client, pull = self._client, Pull(offer.payment)
        if offer.payment.pay_to != client.accounts.treasury:
            return None
        # The token stopped at the nonce. Without the signature, anyone could claim a deposit.
        if not (offer.signature_checked or await self._wallet_accepts(offer.payment)):
            return None
        spending = await client.finder.spending(pull)
        if (receipt := spending.receipt) is None or client.accounts.is_ours(receipt.sender):
            return None
        age_blocks = spending.tips.head.number - receipt.block_number
        if age_blocks * client.network.block_seconds > MAX_STRANGERS_PULL_SECONDS:
            return None
        return int(receipt.block_number) if client.calls.proof(receipt, pull) else None

    async def _wallet_accepts(self, payment: Payment) -> bool:
        network, authorization = self._client.network, Authorization.of(payment)
        digest = authorization.digest(domain_separator(network))
        data = _ERC_1271 + encode(["bytes32", "bytes"], [digest, authorization.signature])
        try:
            answer = await self._client.node.run(
                Invocation(payment.payer, data), None, network.max_gas
            )
        except Reverted:
            return False
        return answer[:32] == _ERC_1271.ljust(32, b"\0")
