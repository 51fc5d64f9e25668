"""The recorder's jobs."""

from tollway.recorder import auditing, booking, costs, gas_keys, gauges, retention, series, sweeps
from tollway.recorder.webhooks import dispatch
from tollway.runtime.process import Process


async def start(process: Process) -> None:
    for job in (booking, auditing, dispatch, retention, gauges, gas_keys, costs, sweeps, series):
        await job.start(process)
