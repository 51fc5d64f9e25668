"""Burns that wait for Iris, and the rate budget that all pollers share.

Times here are the database's, so replicas with different clocks agree on whose turn it is.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Final

import msgspec

from tollway.messages.envelopes import COMMANDS, Attest, Command, NewerVersion
from tollway.messages.outcomes import Attested
from tollway.saga.table import State
from tollway.store.database import Database, as_columns

# Requests are reserved at most this far ahead, since a new burn waits behind them.
HORIZON_SECONDS: Final = 0.15
# After this long, a dead poller's poll is due again, and an unapplied attestation is sent again.
LEASE_SECONDS: Final = 15


class Poll(msgspec.Struct, frozen=True):
    command: Command
    traceparent: str
    reattesting: bool = False

    @property
    def task(self) -> Attest:
        if not isinstance(self.command.task, Attest):
            raise ValueError(f"{self.command.step} is not a step for the attestation poller")
        return self.command.task


class Polls:
    def __init__(self, database: Database, networks: Sequence[str]) -> None:
        self._database = database
        self._networks = list(networks)

    async def register(self, polls: list[Poll]) -> list[None]:
        newest = {p.command.saga_id: p for p in sorted(polls, key=lambda p: p.command.delivery)}
        rows: list[tuple[str, str, bytes, int, str, datetime, datetime | None]] = []
        for id, poll in sorted(newest.items()):
            command, body = poll.command, msgspec.msgpack.encode(poll.command)
            times = (poll.task.burned_at, poll.task.not_before)
            rows.append((id, command.network, body, command.delivery, poll.traceparent, *times))
        sql = """INSERT INTO attestation_polls AS old
                     (payout_id, network, command, delivery, traceparent, burned_at, due_at)
                 SELECT id, network, command, delivery, traceparent, burned_at,
                        greatest(now(), not_before)
                 FROM unnest($1::text[], $2::text[], $3::bytea[], $4::int[], $5::text[],
                             $6::timestamptz[], $7::timestamptz[])
                      new(id, network, command, delivery, traceparent, burned_at, not_before)
                 ON CONFLICT (payout_id) DO UPDATE
                 SET command = excluded.command, delivery = excluded.delivery,
                     burned_at = excluded.burned_at, due_at = excluded.due_at,
                     attested = NULL, reattesting = false
                 WHERE excluded.delivery > old.delivery"""
        await self._database.execute(sql, *as_columns(rows))
        return [None] * len(polls)

    async def take_due(self, most: int) -> list[Poll]:
        """Leases due polls: half the newest, so no backlog slows them, half the most overdue."""
        sql = """WITH newest AS (
                     SELECT payout_id FROM attestation_polls
                     WHERE due_at <= now() AND attested IS NULL AND network = ANY($1)
                     ORDER BY burned_at DESC LIMIT $2 / 2 FOR UPDATE SKIP LOCKED
                 ), longest AS (
                     SELECT payout_id FROM attestation_polls
                     WHERE due_at <= now() AND attested IS NULL AND network = ANY($1)
                       AND payout_id NOT IN (TABLE newest)
                     ORDER BY due_at LIMIT $2 - $2 / 2 FOR UPDATE SKIP LOCKED
                 )
                 UPDATE attestation_polls
                 SET due_at = now() + make_interval(secs => $3), polls = polls + 1
                 WHERE (SELECT paused_until <= now()
                               AND next_turn_at <= now() + make_interval(secs => $4)
                        FROM iris_budget)
                   AND payout_id = ANY(array(TABLE newest UNION ALL TABLE longest))
                 RETURNING command, traceparent, reattesting"""
        rows = await self._database.fetch(sql, self._networks, most, LEASE_SECONDS, HORIZON_SECONDS)
        return [Poll(command, *rest) for body, *rest in rows if (command := _readable(body))]

    async def take_turns(self, count: int, per_second: float) -> float | None:
        """Reserves `count` requests to Iris. Returns the seconds to the first; None if paused."""
        sql = """UPDATE iris_budget
                 SET next_turn_at = greatest(next_turn_at, now()) + make_interval(secs => $1)
                 WHERE paused_until <= now()
                 RETURNING extract(epoch FROM next_turn_at - clock_timestamp())::float - $1"""
        wait: float | None = await self._database.fetchval(sql, count / per_second)
        return wait

    async def pause(self, seconds: float) -> None:
        await self._database.execute(
            "UPDATE iris_budget SET paused_until = now() + make_interval(secs => $1)", seconds
        )

    async def put_off(self, poll: Poll, seconds: float, attested: Attested | None = None) -> None:
        sql = """UPDATE attestation_polls
                 SET due_at = now() + make_interval(secs => $3), reattesting = $4, attested = $5
                 WHERE payout_id = $1 AND delivery = $2"""
        command, kept = poll.command, attested and msgspec.msgpack.encode(attested)
        await self._database.execute(
            sql, command.saga_id, command.delivery, seconds, poll.reattesting, kept
        )

    async def forget(self, poll: Poll) -> None:
        sql = "DELETE FROM attestation_polls WHERE payout_id = $1 AND delivery = $2"
        await self._database.execute(sql, poll.command.saga_id, poll.command.delivery)

    async def unheard(self, most: int) -> list[tuple[Poll, Attested]]:
        """Returns the attestations that the coordinator has not applied, and deletes the rest."""
        sql = """WITH due AS (
                     SELECT payout_id, coalesce((
                         SELECT state = ANY($3) FROM payouts WHERE id = payout_id), false) AS wanted
                     FROM attestation_polls WHERE attested IS NOT NULL AND due_at <= now()
                     LIMIT $1 FOR UPDATE SKIP LOCKED
                 ), forgotten AS (
                     DELETE FROM attestation_polls
                     WHERE payout_id = ANY(array(SELECT payout_id FROM due WHERE NOT wanted))
                 )
                 UPDATE attestation_polls SET due_at = now() + make_interval(secs => $2)
                 WHERE payout_id = ANY(array(SELECT payout_id FROM due WHERE wanted))
                 RETURNING command, traceparent, attested"""
        attesting = [State.ATTESTING, State.ATTESTATION_TIMEOUT]
        rows = await self._database.fetch(sql, most, LEASE_SECONDS, attesting)
        return [
            (Poll(command, traceparent), msgspec.msgpack.decode(kept, type=Attested))
            for body, traceparent, kept in rows
            if (command := _readable(body))
        ]

    async def claim_rate(self, source: str, destination: str, max_age_seconds: float) -> bool:
        """Returns True to the one replica that should now ask Iris for the route's price."""
        sql = """INSERT INTO bridge_rates AS old VALUES ($1, $2, 0, now())
                 ON CONFLICT (source, destination) DO UPDATE SET asked_at = now()
                 WHERE old.asked_at <= now() - make_interval(secs => $3) RETURNING source"""
        return bool(await self._database.fetch(sql, source, destination, max_age_seconds))

    async def set_rate(self, source: str, destination: str, ppm: int) -> None:
        sql = "UPDATE bridge_rates SET ppm = $3 WHERE source = $1 AND destination = $2"
        await self._database.execute(sql, source, destination, ppm)

    async def doubt_rates(self, source: str) -> None:
        sql = "UPDATE bridge_rates SET asked_at = 'epoch' WHERE source = $1"
        await self._database.execute(sql, source)


def _readable(body: bytes) -> Command | None:
    """Returns the command, or None if it is a later release's, whose replicas will lease it."""
    try:
        return COMMANDS.read(body)
    except NewerVersion:
        return None
