"""Reads the controls with which Circle can stop, limit or charge for the treasury's burns."""

import asyncio
from collections.abc import Sequence
from typing import Final

from tollway.cache import Shared
from tollway.chains.evm import errors
from tollway.chains.evm.client import EvmClient
from tollway.chains.evm.node import Block, Invocation, Reverted
from tollway.chains.ports import BurnTerms, Refusal, TokenBarred

# Each read checks that the messenger still names this minter.
MINTER_LASTS_SECONDS: Final = 3600


class BurnControls:
    def __init__(self, client: EvmClient) -> None:
        self._client = client
        self._minter = Shared(lambda: client.node.view(client.calls.cctp.local_minter()))

    async def terms(self) -> BurnTerms:
        client, network = self._client, self._client.network.id
        cctp, usdc, treasury = client.calls.cctp, client.calls.usdc, client.accounts.treasury
        minter = await self._minter.get(MINTER_LASTS_SECONDS) or await self._minter.get()
        if not minter:
            raise Refusal(errors.CCTP_REFUSED, f"CCTP has no minter on {network}", can_heal=True)
        questions = [
            cctp.local_minter(),
            cctp.burn_limit(minter),
            cctp.is_denylisted(treasury),
            usdc.is_blacklisted(treasury),
            usdc.is_paused(),
            *cctp.pauses(minter),
        ]
        answers, min_fee = await self._with_min_fee(questions)
        named_minter, limit, denylisted, blacklisted, usdc_paused, *pauses = answers
        if named_minter != minter and await self._minter.get() != minter:
            return await self.terms()
        for is_barred, kind, code, what in (
            (usdc_paused, TokenBarred, errors.PAUSED, "USDC is paused"),
            (blacklisted, TokenBarred, errors.BLACKLISTED, "USDC has blacklisted the treasury"),
            (any(pauses), Refusal, errors.PAUSED, "CCTP is paused"),
            (denylisted, Refusal, errors.BLACKLISTED, "the treasury is on CCTP's denylist"),
            (not limit, Refusal, errors.CCTP_REFUSED, "CCTP's burn limit is 0"),
        ):
            if is_barred:
                raise kind(code, f"{what} on {network}", can_heal=True)
        return BurnTerms(limit=limit, min_fee_parts=min_fee)

    async def for_mint(self, questions: Sequence[Invocation], at: Block) -> tuple[list[int], bool]:
        """The answers to these questions, and whether CCTP is paused. It takes one call."""
        client, cctp = self._client, self._client.calls.cctp
        minter = await self._minter.get(MINTER_LASTS_SECONDS) or await self._minter.get()
        pauses = cctp.pauses(minter)
        named, *answers = await client.packed.views([cctp.local_minter(), *questions, *pauses], at)
        asked, paused = answers[: len(questions)], answers[len(questions) :]
        if named != minter:
            await self._minter.get()
            paused = await client.packed.views(cctp.pauses(named), at)
        return asked, any(paused)

    async def _with_min_fee(self, questions: Sequence[Invocation]) -> tuple[list[int], int]:
        client = self._client
        packed = await client.packed.answers([*questions, client.calls.cctp.min_fee()], "latest")
        if packed and all(len(answer) == 32 for answer in packed[:-1]):
            *answers, min_fee = map(int.from_bytes, packed)
            return answers, min_fee
        return await asyncio.gather(client.node.views(questions), self._min_fee())

    async def _min_fee(self) -> int:
        """Version 2.0 has none: the call reverts, which some nodes show as an empty result."""
        try:
            answer = await self._client.node.run(self._client.calls.cctp.min_fee(), None, None)
        except Reverted:
            return 0
        return int.from_bytes(answer)
