"""Opens the keys that sign for a network's channels."""

from collections.abc import Sequence
from dataclasses import dataclass

from tollway.chains.channel_ports import Authorizers, ChannelContract
from tollway.chains.families import adapter_of
from tollway.chains.network import Network
from tollway.chains.ports import Misconfigured
from tollway.signers.opening import OpenKeys


async def open_authorizers(
    network: Network, contract: ChannelContract, remote: OpenKeys
) -> Authorizers:
    """Has each key sign.

    Raises `ConfigError` or `Misconfigured`, and `Unavailable` while a signer is away.
    """
    where = f'networks."{network.id}".authorizerKeys'
    held = await contract.authorizers(await remote.authorizers(network))
    if not held.public_keys:
        raise Misconfigured(f"{where}: expected at least one key")
    # A puller must not hold a treasury's key, nor a minter an authorizer's.
    ours = (*network.treasury_addresses, *network.gas_addresses, *network.own_addresses)
    taken = {address.strip().lower() for address in ours}
    for key in held.public_keys:
        address = adapter_of(network).signer(network, _PublicHalf(bytes.fromhex(key))).address
        if address.lower() in taken:
            why = f"{address} is a treasury, a gas key or in ownAddresses"
            raise Misconfigured(f"{where}: expected a key with no other use, but {why}")
    return held


@dataclass
class _PublicHalf:
    """All that a family needs to give a key's address."""

    public_key: bytes

    async def sign(self, messages: Sequence[bytes]) -> list[bytes]:
        raise TypeError("a public key cannot sign")
