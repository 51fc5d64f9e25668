"""For how long each treasury has been unable to pay out, and why. Times are the database's."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from enum import StrEnum, auto
from typing import Final

from msgspec import Struct

from tollway.messages.steps import Step
from tollway.saga.records import Purpose
from tollway.saga.table import TRAITS
from tollway.store import treasuries
from tollway.store.database import Queryable, records

# Refusals that hold up every payout of a treasury. One about a wallet, a destination, an amount or
# CCTP is not here: the other payouts go on, and the gateway refuses those payments by itself.
GAS_CODES: Final = ("out_of_gas_funds", "out_of_gas", "facilitator_out_of_gas")
TREASURY_CODES: Final = (
    *("gas_price_above_ceiling", "fee_above_limit", "key_missing"),
    *("treasury_short", "insufficient_funds"),
)
# A payout whose transactions keep expiring has signed another within this time.
RESIGNED_WITHIN: Final = timedelta(minutes=10)

_LEAVING: Final = [s for s, traits in TRAITS.items() if traits.step in (Step.TRANSFER, Step.BURN)]
_TRANSFERRING: Final = [s for s, traits in TRAITS.items() if traits.step is Step.TRANSFER]


class Stall(StrEnum):
    """Why a treasury cannot pay out. An earlier one explains those after it."""

    BURNER = auto()
    GUARD = auto()
    GAS = auto()
    CHECKING = auto()
    PAYOUTS = auto()


# How long each may last before it is a fault, as in the alerts.
PATIENCE_SECONDS: Final = {
    Stall.BURNER: 120,
    Stall.GUARD: 600,
    Stall.GAS: 300,
    Stall.CHECKING: 2700,
    Stall.PAYOUTS: 2700,
}
_WORDS: Final = {
    Stall.BURNER: "no burner has run",
    Stall.GUARD: "its guard has not been able to read its history",
    Stall.GAS: "it has had too little gas",
    Stall.CHECKING: "it has been checking its history after a restart of the database",
    Stall.PAYOUTS: "none of its payouts has landed",
}


class Beat(Struct, frozen=True, kw_only=True):
    """What a burner has seen since its last report."""

    # The guard read some of the history, or found nothing new in it.
    guard_advanced: bool = False
    guard_caught_up: bool = False
    # A payout or a refund has left the treasury.
    landed: bool = False
    is_out_of_gas: bool = False
    obstacle: str = ""


class Progress(Struct, frozen=True, kw_only=True):
    network: str
    silent_seconds: float
    guard_seconds: float
    behind_seconds: float
    checking_seconds: float
    gas_seconds: float
    # With a payout signed, and with one refused for a reason in `TREASURY_CODES`.
    payouts_seconds: float
    refused_seconds: float = 0
    obstacle: str

    @property
    def stalls(self) -> Mapping[Stall, float]:
        """For how many seconds each has lasted."""
        return {
            Stall.BURNER: self.silent_seconds,
            Stall.GUARD: self.guard_seconds + self.silent_seconds,
            Stall.GAS: self.gas_seconds,
            Stall.CHECKING: self.checking_seconds,
            Stall.PAYOUTS: max(self.payouts_seconds, self.refused_seconds),
        }

    @property
    def lasting(self) -> list[Stall]:
        return [stall for stall, lasted in self.stalls.items() if lasted > PATIENCE_SECONDS[stall]]

    def stall_beyond(self, seconds: float | None) -> Stall | None:
        """The first stall that has lasted longer. None too if there is no limit."""
        if seconds is None:
            return None
        over = next((stall for stall, lasted in self.stalls.items() if lasted > seconds), None)
        # The guard's time includes the silence, so it passes the limit a moment sooner.
        is_silence = over is Stall.GUARD and self.silent_seconds > self.guard_seconds
        return Stall.BURNER if is_silence else over

    def describe(self, stall: Stall) -> str:
        return f"{_WORDS[stall]} for {self.stalls[stall]:.0f} s"


async def load(source: Queryable) -> dict[str, Progress]:
    sql = """SELECT row_to_json(t) FROM (
                 SELECT *, greatest(extract(epoch FROM now() - heard_at), 0) AS silent_seconds
                 FROM treasury_progress) t"""
    return {row.network: row for row in await records(source, Progress, sql)}


async def report(
    target: Queryable, network: str, beat: Beat, longest_seconds: float, tags: Sequence[str] = ("",)
) -> None:
    """Adds the time since any burner's last report to each stall that lasts, and ends the others.

    A gap over `longest_seconds` is time without a burner, and adds only that much. `tags` are
    those of the treasuries whose check after a restart holds up payouts.

    A payout keeps its last refusal after the cause is mended. So while any payout has a live
    attempt, the time of refusals stands still, and the wait for that attempt is counted by itself.
    Each goes on from where it stood, until a payout lands or none is held up.
    """
    sql = f"""WITH leaving AS NOT MATERIALIZED (
                 SELECT id, reason_code FROM payouts
                 WHERE state <> 'settled' AND state = ANY($2) AND network = $1
                   -- A replaced treasury's own trouble must not close its successor to payments.
                   AND treasury IS NULL
                   -- A payer's trouble says nothing about the treasury.
                   AND purpose IS DISTINCT FROM '{Purpose.REFUND}'
                   -- Stellar's token has one error for a short sender and a full recipient.
                   AND NOT (reason_code = 'insufficient_funds' AND state = ANY($12)
                            AND network LIKE 'stellar:%')
             ), signed AS NOT MATERIALIZED (
                 SELECT reason_code, ending, ended_at, doubt FROM leaving
                 JOIN attempts ON effect_key IN (id || ':transfer', id || ':burn')
             ), found AS MATERIALIZED (
                 SELECT EXISTS (SELECT FROM leaving WHERE reason_code = ANY($3)) AS lacks_gas,
                        EXISTS (SELECT FROM leaving WHERE reason_code = ANY($4)) AS is_refused,
                        EXISTS (SELECT FROM signed WHERE ending IS NULL AND doubt IS NULL)
                            AS is_live,
                        EXISTS (SELECT FROM signed
                                WHERE reason_code IN ('', 'transaction_failed')
                                  AND ending = 'void' AND ended_at > now() - $5::interval)
                            AS has_expired,
                        EXISTS (SELECT FROM {treasuries.ALL} t WHERE network = $1 AND tag = ANY($13)
                                AND cleared_epoch <> database_epoch()) AS is_checking
             )
             INSERT INTO treasury_progress AS old (network, obstacle) VALUES ($1, $7)
             ON CONFLICT (network) DO UPDATE SET heard_at = now(), obstacle = $7,
                 (guard_seconds, behind_seconds, checking_seconds,
                  gas_seconds, refused_seconds, payouts_seconds) = (
                 SELECT CASE WHEN $8 THEN 0 ELSE old.guard_seconds + passed END,
                        CASE WHEN $9 THEN 0 ELSE old.behind_seconds + passed END,
                        CASE WHEN is_checking THEN old.checking_seconds + passed ELSE 0 END,
                        CASE WHEN $11 THEN old.gas_seconds + passed
                             WHEN $10 THEN 0
                             WHEN is_live THEN old.gas_seconds
                             WHEN lacks_gas THEN old.gas_seconds + passed ELSE 0 END,
                        CASE WHEN $10 THEN 0
                             WHEN is_live THEN old.refused_seconds
                             WHEN is_refused THEN old.refused_seconds + passed ELSE 0 END,
                        CASE WHEN $10 THEN 0
                             WHEN is_live OR has_expired THEN old.payouts_seconds + passed
                             WHEN lacks_gas OR is_refused THEN old.payouts_seconds ELSE 0 END
                 FROM found, least(greatest(extract(epoch FROM now() - old.heard_at), 0),
                                   $6::float8) AS passed)"""
    await target.execute(
        sql,
        *(network, _LEAVING, GAS_CODES, TREASURY_CODES, RESIGNED_WITHIN, longest_seconds),
        *(beat.obstacle, beat.guard_advanced, beat.guard_caught_up, beat.landed),
        *(beat.is_out_of_gas, _TRANSFERRING, tags),
    )
