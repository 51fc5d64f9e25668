"""Submits buyers' authorizations. It has only gas keys, which hold no USDC."""

from tollway.messages.steps import Step
from tollway.runtime.process import Process
from tollway.runtime.sending import start_with_gas_keys


async def start(process: Process) -> None:
    await start_with_gas_keys(process, Step.PULL)
