"""Submits buyers' authorizations, and all that concerns their channels.

Its gas keys hold no USDC. Its authorizer keys can send a channel's money only to the channel's
receiver, or back to its payer.
"""

from tollway.chains.channels import authorizer_setting
from tollway.chains.network import Network
from tollway.chains.sender.sender import Sender
from tollway.messages.steps import Step
from tollway.puller.channel_service import ChannelService
from tollway.runtime.process import Process
from tollway.runtime.sending import start_with_gas_keys


async def start(process: Process) -> None:
    channels = {n.id: ChannelService(process, n) for n in process.networks if authorizer_setting(n)}
    for each in channels.values():
        process.readiness_checks.append(each.problem)
        process.spawn(each.open_keys())

    async def serve_channels(network: Network, sender: Sender) -> None:
        if network.id in channels:
            await channels[network.id].run(sender)

    await start_with_gas_keys(process, Step.PULL, serve_channels)
