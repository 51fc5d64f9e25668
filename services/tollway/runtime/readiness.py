"""Why a process is not ready, for /readyz and for the alerts."""

import asyncio
from enum import StrEnum, auto
from typing import Final

from msgspec import Struct
from prometheus_client import Gauge

from tollway.loops import Outage
from tollway.runtime.ops import Readiness

READINESS_TIMEOUT_SECONDS: Final = 3

UNREADY: Final = Gauge("tollway_unready", "1 while /readyz fails", ["cause"])


class Lack(StrEnum):
    """What a process lacks."""

    NATS = auto()
    DATABASE = auto()
    SCHEMA = auto()
    # The service's own start, or a check of its own.
    SERVICE = auto()


class Unready(Struct, frozen=True):
    lack: Lack
    reason: str


async def first_problem(database: Readiness, *of_service: Readiness) -> Unready | None:
    try:
        async with asyncio.timeout(READINESS_TIMEOUT_SECONDS):
            if problem := await database():
                return Unready(Lack.DATABASE, problem)
            for check in of_service:
                if problem := await check():
                    return Unready(Lack.SERVICE, problem)
    except Outage as error:
        return Unready(Lack.DATABASE, str(error))
    except TimeoutError:
        return Unready(Lack.DATABASE, f"PostgreSQL gave no answer in {READINESS_TIMEOUT_SECONDS} s")
    return None


def export(unready: Unready | None) -> None:
    for lack in Lack:
        UNREADY.labels(lack).set(unready is not None and unready.lack is lack)
