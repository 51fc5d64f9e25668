"""The `[retention]` section."""

from typing import Annotated

from msgspec import Meta

from tollway.chains.network import Seconds, Section

Days = Annotated[float, Meta(gt=0, le=36_500)]


class Retention(Section, frozen=True, kw_only=True):
    enabled: bool = True
    # How long a closed saga keeps its journal and its signed bytes.
    detail_days: Days = 90
    parked_days: Days = 90
    every_seconds: Seconds = 600
