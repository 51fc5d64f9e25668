"""Gives a local chain a treasury, gas accounts and an authorizer whose keys are in SoftHSM."""

from collections.abc import Sequence

from msgspec.structs import replace

from tollway.chains.families import family_of
from tollway.config.connections import Outbound
from tollway.devnet.chains import RunningChain, process_name
from tollway.devnet.ports import Account, Genesis
from tollway.devnet.softhsm import SoftHsm
from tollway.signers.opening import OpenKeys


class RemoteAccounts:
    def __init__(self, token: SoftHsm) -> None:
        self.token = token

    async def genesis(self, chain: RunningChain) -> Genesis:
        """The chain's genesis with new accounts. The keys that set the chain up are forgotten."""
        names = [f"gas-{number}" for number in range(len(chain.genesis.gas_keys))]
        [treasury] = await self._open(chain, ["treasury"], holds_usdc=True)
        gas = await self._open(chain, names, holds_usdc=False)
        return replace(
            chain.genesis,
            treasury=treasury.address,
            treasury_key=treasury.key,
            gas_addresses=tuple(account.address for account in gas),
            gas_keys=tuple(account.key for account in gas),
            authorizer_key=await self._authorizer(chain),
        )

    async def spare_treasury(self, chain: RunningChain) -> Account:
        [spare] = await self._open(chain, ["spare-treasury"], holds_usdc=True)
        return spare

    async def _authorizer(self, chain: RunningChain) -> str | None:
        if (network := chain.network).family != "evm":
            return None
        label = f"{process_name(network.id)}-authorizer"
        [key] = await self.token.new_keys(family_of(network.id).curve, [label])
        return key

    async def _open(
        self, chain: RunningChain, names: Sequence[str], *, holds_usdc: bool
    ) -> list[Account]:
        network = chain.network
        labels = [f"{process_name(network.id)}-{name}" for name in names]
        keys = await self.token.new_keys(family_of(network.id).curve, labels)
        async with OpenKeys(Outbound()) as remote:
            signers = [await remote.signer(network, self.token.uri(key)) for key in keys]
            await chain.local.open_accounts(network.id, chain.rpc, signers, holds_usdc=holds_usdc)
        return [Account(signer.address, key) for signer, key in zip(signers, keys, strict=True)]
