"""Whether a treasury may take more payments. Pure."""

from tollway.chains.ports import Refusal
from tollway.store.progress import Progress
from tollway.store.rosters import TreasuryRow


def why_closed(
    network: str,
    row: TreasuryRow | None,
    progress: Progress | None,
    close_after_seconds: float | None,
) -> Refusal | None:
    """Why money that entered the treasury could not leave it. `row` is from `treasuries.load`."""
    if row is None or row.unknown:
        why = "is halted" if row else "has not been opened by a burner yet"
    elif progress and (stall := progress.stall_beyond(close_after_seconds)):
        why = f"cannot pay out: {progress.describe(stall)}"
    else:
        return None
    return Refusal("treasury_unavailable", f"the treasury on {network} {why}")
