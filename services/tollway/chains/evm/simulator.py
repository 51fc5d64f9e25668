"""Tries a call on the newest state, to learn whether it works and how much gas it needs."""

from contextlib import suppress
from typing import Final

from tollway.chains.evm import errors
from tollway.chains.evm.calls import Calls
from tollway.chains.evm.gas import Gas
from tollway.chains.evm.heads import Heads
from tollway.chains.evm.node import Invocation, Node, Reverted
from tollway.chains.evm.schemes.ports import USUAL_PULL_GAS, Draw, EvmScheme
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.ports import NeedsUpkeep, Refusal
from tollway.clock import Clock
from tollway.messages.calls import Burn, Mint, Pull, Transfer, Upkeep

# A quarter or more above the dearest case on Circle's contracts. Unused gas is not charged.
USUAL_GAS: Final = {
    Pull: USUAL_PULL_GAS,
    Transfer: 90_000,
    Burn: 220_000,
    Mint: 260_000,
    Upkeep: 90_000,
}
ESTIMATE_HEADROOM_PERCENT: Final = 25
# A recipient that is emptied after the dry run makes the call this much dearer.
EMPTY_RECIPIENT_GAS: Final = 17_100


class Simulator:
    def __init__(
        self, network: EvmNetwork, calls: Calls, node: Node, heads: Heads, gas: Gas, clock: Clock
    ) -> None:
        self._network = network
        self._calls = calls
        self._node = node
        self._heads = heads
        self._gas = gas
        self._clock = clock

    async def gas_for(self, call: Invocation, sender: str, usual_gas: int, extra: int = 0) -> int:
        """The gas for a call: `usual_gas`, or an estimate if that is short. Raises `Reverted`.

        It may be `extra` more than `maxGas`.
        """
        most = self._network.max_gas + extra
        # What posting leaves unused is free for the call, which must still stay within `maxGas`.
        if (gas := usual_gas + await self._gas.most_for_posting(call)) <= most:
            with suppress(Reverted):
                await self._node.run(call, sender, gas - EMPTY_RECIPIENT_GAS)
                return usual_gas
        posting = await self._gas.for_posting(call)
        estimate = await self._node.estimate(call, sender, most + posting) - posting
        headroom = max(EMPTY_RECIPIENT_GAS, estimate * ESTIMATE_HEADROOM_PERCENT // 100)
        # The estimate and the price of posting may be of different blocks.
        return min(most, max(usual_gas, estimate + headroom))

    async def most_for(self, call: Invocation) -> int:
        """The gas for a dry run in which the call may execute `maxGas`."""
        return self._network.max_gas + await self._gas.for_posting(call)

    async def check_window(self, scheme: EvmScheme, margin_seconds: float) -> None:
        now = max(self._clock().timestamp(), (await self._heads.recent()).timestamp)
        if scheme.validity.stop < now + margin_seconds:
            raise Refusal(scheme.codes.expired, "the authorization has expired, or is about to")
        if scheme.validity.start > now:
            raise Refusal(scheme.codes.early, "the authorization is not valid yet", can_heal=True)

    async def pull(self, scheme: EvmScheme) -> int:
        """The gas that a pull needs. Raises `Refusal`, or `NeedsUpkeep` to deploy the wallet."""
        usdc, sender = self._calls.usdc, scheme.sender or self._calls.accounts.gas[0]
        try:
            if scheme.deployment and not await self._node.has_code(scheme.payer):
                await self._pull_after(scheme.deployment, scheme)
            return await self.gas_for(scheme.invocation(usdc), sender, scheme.usual_gas)
        except Reverted as error:
            refusal = scheme.refusal(error.reason)
        payer = scheme.payer
        if refusal.code == errors.BLACKLISTED and await self._node.view(usdc.is_blacklisted(payer)):
            raise Refusal(errors.BLACKLISTED, "USDC has blacklisted the payer")
        if refusal.code == errors.NOT_APPROVED and scheme.draw:
            await self._check_token(payer, scheme.draw)
        raise refusal

    async def _check_token(self, payer: str, draw: Draw) -> None:
        """Raises `Refusal` with any cause but the allowance. Permit2 hides the token's own text."""
        usdc = self._calls.usdc
        barred = map(usdc.is_blacklisted, (payer, draw.recipient))
        questions = [usdc.is_paused(), usdc.balance_of(payer), *barred]
        paused, balance, payer_barred, recipient_barred = await self._node.views(questions)
        if paused:
            raise Refusal(errors.PAUSED, f"USDC is paused on {self._network.id}", can_heal=True)
        if payer_barred:
            raise Refusal(errors.BLACKLISTED, "USDC has blacklisted the payer")
        if recipient_barred:
            raise Refusal(errors.BLACKLISTED, "USDC has blacklisted payTo", can_heal=True)
        if balance < draw.amount:
            raise Refusal(errors.PERMIT2_BALANCE, f"the payer has less than {draw.amount}")

    async def _pull_after(self, deployment: Invocation, scheme: EvmScheme) -> None:
        calls = self._calls
        if deployment.to not in calls.accounts.factories:
            detail = f"the payer's wallet is not deployed, and {deployment.to} is no listed factory"
            raise Refusal(errors.FACTORY, detail)
        sender, pull = scheme.sender or calls.accounts.gas[0], scheme.invocation(calls.usdc)
        most = await self.most_for(deployment)
        try:
            await self._node.run(deployment, sender, most)
        except Reverted as error:
            raise Refusal(errors.DEPLOYMENT, error.reason[: errors.MAX_REASON_CHARACTERS]) from None
        await self._node.run_in_turn(
            [deployment, pull], sender, max(most, await self.most_for(pull))
        )
        raise NeedsUpkeep(calls.wallet_deployment(scheme.payer, deployment))
