"""What a sender leaves for the coordinator when an effect's wait for finality is over."""

from typing import Final

from msgspec import Struct

from tollway.messages.calls import Proof
from tollway.messages.steps import Step

# The deadline of a wait that a watcher follows, in case its wake-up is lost.
WATCHED_SECONDS: Final = 3600

_STEPS: Final = {step.value: step for step in Step}


class Wakeup(Struct, frozen=True):
    id: int
    effect_key: str
    # None if the effect has left its block.
    proof: Proof | None

    @property
    def saga_id(self) -> str:
        return self.effect_key.partition(":")[0]

    @property
    def step(self) -> Step | None:
        """None for an effect of no saga, such as upkeep."""
        return _STEPS.get(self.effect_key.partition(":")[2])
