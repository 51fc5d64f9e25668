"""Tries a call on the newest state, to learn whether it works and how much gas it needs."""

from typing import Final

from tollway.chains.evm import errors
from tollway.chains.evm.calls import Calls
from tollway.chains.evm.gas import Gas
from tollway.chains.evm.heads import Heads
from tollway.chains.evm.node import Invocation, Node, Reverted
from tollway.chains.evm.schemes.ports import EvmScheme
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.ports import NeedsUpkeep, Refusal
from tollway.clock import Clock
from tollway.messages.calls import Burn, Mint, Pull, Transfer, Upkeep

# A quarter or more above the dearest case on Circle's contracts. Unused gas is not charged.
USUAL_GAS: Final = {Pull: 130_000, Transfer: 90_000, Burn: 220_000, Mint: 260_000, Upkeep: 90_000}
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

    async def gas_for(self, call: Invocation, sender: str, usual_gas: int) -> int:
        """The gas for a call: `usual_gas`, or an estimate if that is short. Raises `Reverted`."""
        try:
            await self._node.run(call, sender, usual_gas - EMPTY_RECIPIENT_GAS)
        except Reverted:
            most = self._network.max_gas
            estimate = await self._node.estimate(call, sender, await self._gas.limit(call, most))
            headroom = max(EMPTY_RECIPIENT_GAS, estimate * ESTIMATE_HEADROOM_PERCENT // 100)
            return min(most, estimate + headroom)
        return usual_gas

    async def check_window(self, scheme: EvmScheme, margin_seconds: float) -> None:
        now = max(self._clock().timestamp(), (await self._heads.recent()).timestamp)
        if scheme.validity.stop < now + margin_seconds:
            raise Refusal(scheme.codes.expired, "the authorization has expired, or is about to")
        if scheme.validity.start > now:
            raise Refusal(scheme.codes.early, "the authorization is not valid yet", can_heal=True)

    async def pull(self, scheme: EvmScheme) -> int:
        """The gas that a pull needs. Raises `Refusal`, or `NeedsUpkeep` to deploy the wallet."""
        usdc, sender = self._calls.usdc, self._calls.accounts.gas[0]
        try:
            if scheme.deployment and not await self._node.has_code(scheme.payer):
                await self._pull_after(scheme.deployment, scheme)
            return await self.gas_for(scheme.invocation(usdc), sender, USUAL_GAS[Pull])
        except Reverted as error:
            refusal = scheme.refusal(error.reason)
        payer = scheme.payer
        if refusal.code == errors.BLACKLISTED and await self._node.view(usdc.is_blacklisted(payer)):
            raise Refusal(errors.BLACKLISTED, "USDC has blacklisted the payer")
        raise refusal

    async def _pull_after(self, deployment: Invocation, scheme: EvmScheme) -> None:
        calls, most = self._calls, self._network.max_gas
        if deployment.to not in calls.accounts.factories:
            detail = f"the payer's wallet is not deployed, and {deployment.to} is no listed factory"
            raise Refusal(errors.FACTORY, detail)
        sender = calls.accounts.gas[0]
        try:
            await self._node.run(deployment, sender, most)
        except Reverted as error:
            raise Refusal(errors.DEPLOYMENT, error.reason[: errors.MAX_REASON_CHARACTERS]) from None
        await self._node.run_in_turn([deployment, scheme.invocation(calls.usdc)], sender, most)
        raise NeedsUpkeep(calls.wallet_deployment(scheme.payer, deployment))
