"""Decides for the gateway whether a payment can be pulled."""

import asyncio
from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Any, Final

from eth_abi.abi import encode
from msgspec.structs import replace

from tollway.chains import ports
from tollway.chains.evm import abi, addresses, contracts, errors
from tollway.chains.evm.allowances import Allowances
from tollway.chains.evm.burn_controls import BurnControls
from tollway.chains.evm.client import EvmClient
from tollway.chains.evm.finder import Spending
from tollway.chains.evm.node import Block, Invocation, NodeBehind, Reverted
from tollway.chains.evm.schemes.ports import MAX_AMOUNT, EvmScheme
from tollway.chains.evm.schemes.registry import PARSERS, scheme_of
from tollway.chains.ports import BurnTerms, Funds, NeedsUpkeep, Offer, Refusal, Terms, Unavailable
from tollway.messages.calls import MintTarget, Payment, Pull

# As in x402's own facilitators: time for the pull to reach a block.
EXPIRY_MARGIN_SECONDS: Final = 6
# How long to wait for a chain whose clock has not reached a payment's start, when ours has.
CHAIN_CLOCK_WAIT_SECONDS: Final = 2.5
LAG_PAUSES_SECONDS: Final = (0.1, 0.3, 0.6)

_ERC_1271: Final = abi.selector("isValidSignature(bytes32,bytes)")


class EvmVerifier:
    def __init__(self, client: EvmClient) -> None:
        self._client = client
        self._parsers = {n: new(client.network, client.accounts) for n, new in PARSERS.items()}
        self._controls = BurnControls(client)
        self._allowances = Allowances(client)
        self._margin = max(EXPIRY_MARGIN_SECONDS, client.network.block_seconds)
        self.schemes = tuple(self._parsers)

    def supported_extra(self) -> Mapping[str, Any]:
        return {}

    def address(self, text: str) -> str:
        return addresses.address(text)

    def wallet(self, text: str) -> str:
        return self._client.accounts.wallet(text)

    def mint_target(self, wallet: str) -> MintTarget:
        return MintTarget(recipient=addresses.padded(addresses.address(wallet)))

    def parse(self, payload: Mapping[str, Any], terms: Terms) -> Offer:
        return self._parsers[terms.scheme].parse(payload, terms)

    async def check(self, offer: Offer, terms: Terms) -> Payment:
        client, scheme, margin = self._client, scheme_of(offer.payment), self._margin
        if scheme.sender and scheme.sender not in client.accounts.gas:
            raise Refusal(ports.FACILITATOR_MISMATCH, f"{scheme.sender} is no gas key of ours")
        head = await self._current_head()
        if head.timestamp + margin <= scheme.validity.stop < client.clock().timestamp() + margin:
            # It has expired by our clock alone, which may be the one that is wrong.
            self.require_fresh(head, ports.MAX_STATE_AGE_SECONDS)
        await client.simulator.check_window(scheme, margin)
        try:
            gas = await self._simulate(scheme)
        except Refusal as refusal:
            if refusal.code != scheme.codes.spent:
                raise
            if (landed_in := await self._submitted_by_another(offer)) is None:
                raise
            return replace(offer.payment, anchor=landed_in, checked_at=client.clock())
        limit = await client.gas.limit(scheme.invocation(client.calls.usdc), gas)
        await client.gas.require([scheme.sender] if scheme.sender else client.accounts.gas, limit)
        plain = offer.signature_checked and gas == scheme.usual_gas
        return replace(
            offer.payment,
            authorization=scheme.encode_checked(plain),
            anchor=int(head.number),
            checked_at=client.clock(),
        )

    async def lacking_code(self) -> Mapping[str, list[str]]:
        client = self._client
        return await contracts.lacking(
            client.node, client.network.kinds, await self._current_head()
        )

    async def simplify(self, offer: Offer) -> Offer:
        return await self._allowances.simplify(offer, self._margin)

    async def check_allowance(self, payment: Payment, earlier: Sequence[Payment]) -> set[str]:
        return await self._allowances.check(payment, earlier)

    async def room(self, wallet: str) -> int:
        self._refuse_restricted(wallet, *await self._client.node.views(self._restrictions(wallet)))
        return MAX_AMOUNT

    async def mint_room(self, wallet: str) -> int:
        client = self._client
        head = await client.heads.latest()
        restrictions, is_paused = await self._controls.for_mint(self._restrictions(wallet), head)
        self._refuse_restricted(wallet, *restrictions)
        if is_paused:
            raise Refusal(errors.PAUSED, f"CCTP is paused on {client.network.id}", can_heal=True)
        self.require_fresh(head, ports.MAX_STATE_AGE_SECONDS)
        return MAX_AMOUNT

    async def burn_terms(self) -> BurnTerms:
        await self._current_head()
        return await self._controls.terms()

    async def burns_to(self, domain: int) -> bool:
        return bool(await self._client.node.view(self._client.calls.cctp.remote_messenger(domain)))

    async def funds(self, payer: str, payments: Sequence[Payment] = ()) -> Funds:
        client, usdc = self._client, self._client.calls.usdc
        if not payments:
            return Funds(await client.node.view(usdc.balance_of(payer)))
        head, schemes = await client.heads.latest(), list(map(scheme_of, payments))
        queries = [scheme.spent_query(usdc) for scheme in schemes]
        questions = [usdc.balance_of(payer), *(query.state for query in queries)]
        balance, *states = await client.node.views(questions, head)
        spent = set()
        for payment, scheme, query, state in zip(payments, schemes, queries, states, strict=True):
            if state & query.mask or scheme.validity.stop <= head.timestamp:
                spent.add(payment.identity)
        return Funds(balance, frozenset(spent))

    async def _current_head(self) -> Block:
        head = await self._client.heads.recent()
        self.require_fresh(head, self._client.network.max_head_age_seconds)
        return head

    def require_fresh(self, head: Block, seconds: float) -> None:
        if (age := self._client.heads.age_seconds(head)) > seconds:
            raise Unavailable(
                f"the newest block of {self._client.network.id} is {age:.0f} s old: its node has "
                "fallen behind, our clock is fast, or the chain makes blocks only on demand"
            )

    def _restrictions(self, wallet: str) -> list[Invocation]:
        usdc = self._client.calls.usdc
        return [usdc.is_blacklisted(addresses.address(wallet)), usdc.is_paused()]

    def _refuse_restricted(self, wallet: str, blacklisted: int, paused: int) -> None:
        if blacklisted:
            raise Refusal(errors.BLACKLISTED, f"USDC has blacklisted {wallet}", can_heal=True)
        if paused:
            detail = f"USDC is paused on {self._client.network.id}"
            raise Refusal(errors.PAUSED, detail, can_heal=True)

    async def _simulate(self, scheme: EvmScheme) -> int:
        deadline = monotonic() + CHAIN_CLOCK_WAIT_SECONDS
        while True:
            try:
                return await self._client.simulator.pull(scheme)
            except NeedsUpkeep:
                return self._client.network.max_gas
            except Refusal as refusal:
                if refusal.code != scheme.codes.early or monotonic() > deadline:
                    raise
            await self._client.heads.next_block()

    async def _submitted_by_another(self, offer: Offer) -> int | None:
        """The block number at which a stranger made this very pull into a treasury, or None."""
        client, pull = self._client, Pull(offer.payment)
        if offer.payment.pay_to not in client.accounts.treasuries:
            return None
        # The dry run never got to the signature. Without that, anyone could claim a deposit.
        if not (offer.signature_checked or await self.wallet_accepts(offer.payment)):
            return None
        spending = await self._spending(pull)
        if (receipt := spending.receipt) is None or client.accounts.is_ours(receipt.sender):
            return None
        age_blocks = spending.tips.head.number - receipt.block_number
        if age_blocks * client.network.block_seconds > ports.MAX_STRANGERS_PULL_SECONDS:
            return None
        return int(receipt.block_number) if client.calls.proof(receipt, pull) else None

    async def _spending(self, pull: Pull) -> Spending:
        """For a pull whose dry run found it spent. The next backend may not have that block."""
        for pause in (0, *LAG_PAUSES_SECONDS):
            await asyncio.sleep(pause)
            spending = await self._client.finder.spending(pull)
            if spending.is_spent and not spending.is_unexplained:
                break
        if not spending.is_spent:
            raise NodeBehind("the node's newest block lacks what spent the authorization")
        return spending

    async def wallet_accepts(self, payment: Payment) -> bool:
        signed = scheme_of(payment).digest_and_signature(self._client.network)
        return await self.is_valid_signature(payment.payer, *signed)

    async def is_valid_signature(self, wallet: str, digest: bytes, signature: bytes) -> bool:
        client, signed = self._client, (digest, signature)
        question = Invocation(wallet, _ERC_1271 + encode(["bytes32", "bytes"], signed))
        try:
            answer = await client.node.run(
                question, None, await client.simulator.most_for(question)
            )
        except Reverted:
            return False
        return answer[:32] == _ERC_1271.ljust(32, b"\0")
