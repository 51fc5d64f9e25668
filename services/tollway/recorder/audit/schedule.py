from tollway.runtime.process import Process


async def start(process: Process) -> None:
    pass
