"""Five steps that do nothing, as a Temporal workflow with an activity for each."""

import asyncio
import sys
import uuid
from datetime import timedelta

from orders import serve
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker


@activity.defn
async def step(name: str) -> str:
    return name


@workflow.defn
class Saga:
    @workflow.run
    async def run(self) -> None:
        for name in ("pull", "burn", "attestation", "mint", "record"):
            await workflow.execute_activity(step, name, start_to_close_timeout=timedelta(minutes=2))


async def main():
    client = await Client.connect(sys.argv[1])

    async def run_saga():
        await client.execute_workflow(
            Saga.run, id=uuid.uuid4().hex, task_queue="bench", request_eager_start=True
        )

    async with Worker(
        client,
        task_queue="bench",
        workflows=[Saga],
        activities=[step],
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        await serve(run_saga)


asyncio.run(main())
