"""The recorder's jobs."""

from tollway.recorder import booking, gauges, retention
from tollway.recorder.audit import schedule
from tollway.recorder.webhooks import dispatch
from tollway.runtime.process import Process


async def start(process: Process) -> None:
    for job in (booking, schedule, dispatch, retention, gauges):
        await job.start(process)
