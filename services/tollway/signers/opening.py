"""Turns the references among a network's keys into signers."""

import asyncio
from contextlib import AsyncExitStack
from typing import Self

from tollway.chains.channels import authorizer_setting
from tollway.chains.families import adapter_of, family_of
from tollway.chains.network import Network
from tollway.chains.ports import Keys, KeySigner, Misconfigured, SignerUnavailable, Unavailable
from tollway.chains.remote_signer import CALL_SECONDS, RemoteSigner
from tollway.config.connections import Outbound
from tollway.config.secrets import ConfigError, is_remote_key, keys_in, keys_of
from tollway.signers.registry import client_of


class OpenKeys:
    """Holds each remote key open from its first use until it is closed."""

    def __init__(self, outbound: Outbound) -> None:
        self._outbound = outbound
        self._exits = AsyncExitStack()
        # By network and reference. A network's treasuries share its gas keys.
        self._signers: dict[tuple[str, str], RemoteSigner] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exits.aclose()

    @property
    def signers(self) -> list[RemoteSigner]:
        return list(self._signers.values())

    async def of(self, network: Network, *, treasury: bool) -> Keys:
        """As `keys_of`, with a signer that has just signed in the place of each reference.

        Raises `ConfigError` or `Misconfigured`, and `Unavailable` while a signer is away.
        """
        return await keys_of(network, treasury=treasury).mapped(
            lambda setting, key: self._key(network, setting, key)
        )

    async def authorizers(self, network: Network) -> list[str | KeySigner]:
        """As `of`, for the keys in `authorizerKeys`."""
        keys = keys_in(authorizer_setting(network) or "")
        return [await self._key(network, "authorizerKeys", key) for key in keys]

    async def signer(self, network: Network, reference: str) -> RemoteSigner:
        if (name := (network.id, reference)) not in self._signers:
            self._signers.setdefault(name, await self._open(network, reference))
        return self._signers[name]

    async def _key(self, network: Network, setting: str, key: str | KeySigner) -> str | KeySigner:
        if not (isinstance(key, str) and is_remote_key(key)):
            return key
        where = f'networks."{network.id}".{setting}'
        try:
            signer = await self.signer(network, key)
            await signer.probe()
        except (ConfigError, Misconfigured) as error:
            raise Misconfigured(f"{where}: {error}") from None
        except Unavailable as error:
            raise SignerUnavailable(f"{where}: {error}") from None
        return signer

    async def _open(self, network: Network, reference: str) -> RemoteSigner:
        client = await asyncio.to_thread(client_of, reference)
        opening = client.open_key(reference, family_of(network.id).curve, self._outbound)
        try:
            async with asyncio.timeout(CALL_SECONDS):
                key = await self._exits.enter_async_context(opening)
        except TimeoutError:
            raise Unavailable(f"the signer gave no answer in {CALL_SECONDS} s") from None
        return adapter_of(network).signer(network, key)
