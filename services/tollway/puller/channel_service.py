"""Puts together what a puller does for one network's channels."""

import asyncio

from tollway.chains.channel_ports import Authorizers
from tollway.chains.channels import contract_of
from tollway.chains.network import Network
from tollway.chains.sender.sender import Sender
from tollway.loops import repeat
from tollway.messages.envelopes import CHANNEL_CALLS_ASKED_SUBJECT
from tollway.puller.channel_calls import ChannelCalls
from tollway.puller.channel_watch import ChannelWatch
from tollway.runtime.process import Process, until_answered
from tollway.store.channels import authorizers


class ChannelService:
    def __init__(self, process: Process, network: Network) -> None:
        self._process = process
        self._network = network
        self._contract = contract_of(network, process.rpc(network), process.clock)
        self._authorizers = asyncio.Future[Authorizers]()
        self._has_tried_keys = False
        self._has_new = asyncio.Event()

    async def problem(self) -> str | None:
        """A wrong key must end the process before a deploy counts on it."""
        return None if self._has_tried_keys else "opening its authorizer keys"

    async def open_keys(self) -> None:
        what = f"opening the authorizer keys of {self._network.id}"
        self._authorizers.set_result(await until_answered(what, self._open_and_publish))

    async def run(self, sender: Sender) -> None:
        process, network = self._process, self._network
        await process.bus.listen(CHANNEL_CALLS_ASKED_SUBJECT, self._on_asked)
        # It needs no key, so sellers hear of a withdrawal even while a signer is away.
        watch = ChannelWatch(
            process.database, network, self._contract, process.clock, self._has_new.set
        )
        await asyncio.gather(
            self._send(sender), repeat(watch.watch, network.treasury_watch_seconds)
        )

    async def _open_and_publish(self) -> Authorizers:
        try:
            held = await self._process.keys.authorizers(self._network, self._contract)
            await authorizers.publish(self._process.database, self._network.id, held.public_keys)
        finally:
            self._has_tried_keys = True
        return held

    async def _send(self, sender: Sender) -> None:
        held = await self._authorizers
        calls = ChannelCalls(self._process, self._network, sender, self._contract, held)
        await calls.run(self._has_new)

    def _on_asked(self, network: bytes) -> None:
        if network == self._network.id.encode():
            self._has_new.set()
