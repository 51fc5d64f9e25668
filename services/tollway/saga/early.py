"""What a payout does, and shows, before its transactions are final. Pure.

Its state and its books still move by final transactions alone. While its step is a burn that is in
a block, two commands go out beside the burn's: one to ask Iris, and then one to mint. They only
save time. If both are lost, the ordinary steps do their work once the burn is final.

The early mint has the effect key of the ordinary one, and the first attestation is kept for as long
as the destination takes it. So however often the burn lands anew, Tollway mints once.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from tollway.messages.calls import Proof
from tollway.messages.steps import Step
from tollway.saga.records import Inclusions, Payout, Saga
from tollway.saga.table import State

_NOTHING: Final = Inclusions()


class EarlyRules(Struct, frozen=True, kw_only=True):
    is_on: bool = False
    # By network, and whether a burn is fast: the seconds from its block to its attestation.
    # None where Circle waits for the same finality as we do.
    attestation_seconds: Mapping[tuple[str, bool], float | None] = {}

    def wait_for(self, payout: Payout) -> float | None:
        return self.attestation_seconds.get((payout.network, payout.is_fast))

    def follows(self, saga: Saga, step: Step | None) -> bool:
        """Whether the step's inclusion matters. What has begun goes on if the setting changes."""
        if not isinstance(saga, Payout) or saga.merchant_id is None or saga.purpose:
            return False
        if step is Step.BURN:
            return saga.included is not None or (self.is_on and self.wait_for(saga) is not None)
        return step in (Step.TRANSFER, Step.MINT) and (self.is_on or saga.included is not None)


def inclusions_of(saga: Saga) -> Inclusions:
    return (saga.included if isinstance(saga, Payout) else None) or _NOTHING


def seen_hash(saga: Saga, step: Step | None) -> str:
    """The transaction of the step that was last seen in a block, or ""."""
    seen = inclusions_of(saga)
    if step is Step.BURN:
        return seen.burn.tx_hash if seen.burn else ""
    return seen.delivery_tx or ""


def early_step(saga: Saga) -> Step | None:
    """The later step that can go on beside the burn. None goes on while that is in no block."""
    seen = inclusions_of(saga)
    if not isinstance(saga, Payout) or saga.step is not Step.BURN or seen.burn is None:
        return None
    if saga.attested is None:
        return Step.ATTESTATION
    return None if seen.delivery_tx else Step.MINT


def max_fee_of(payout: Payout) -> int:
    """What its burn offers Circle, which takes only its own fee out of that.

    An attested payout cannot be made anew for a higher minimum fee, so its next burn offers any.
    """
    if payout.state is State.MINTING_EARLY and payout.attempt > 1:
        millionth: int = 10 ** (payout.decimals - 6)
        return payout.amount - millionth
    return payout.bridge_fee


def with_burn(seen: Inclusions, burn: Proof, now: datetime, wait_seconds: float) -> Inclusions:
    ready = now + timedelta(seconds=wait_seconds)
    return replace(
        seen, burn=burn, burned_at=now, attestable_at=ready, asked_in=0, expected_at=ready
    )


def with_delivery(seen: Inclusions, tx_hash: str, now: datetime) -> Inclusions:
    if seen.delivery_tx == tx_hash:
        return seen
    return replace(seen, delivery_tx=tx_hash, delivered_at=now)


def without(seen: Inclusions, step: Step, now: datetime) -> Inclusions:
    if step is Step.BURN:
        return replace(seen, burn=None, burned_at=None, attestable_at=None)
    return replace(seen, delivery_tx=None, delivered_at=None, asked_in=0, expected_at=now)


def ask_again_at(seen: Inclusions, now: datetime, patience_seconds: float) -> datetime:
    """When an early command is repeated. The pause doubles, so a long wait costs few repeats."""
    expected = seen.expected_at or now
    return max(now, expected) + max(now - expected, timedelta(seconds=patience_seconds))
