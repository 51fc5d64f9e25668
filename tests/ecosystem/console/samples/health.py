"""Readings, and an audit that differs."""

import asyncpg
import msgspec

from tests.ecosystem.console.browsing import ESCAPE, MARKUP
from tests.ecosystem.console.seeding import settlement_id
from tests.support.world import ARBITRUM, BASE
from tollway.chains.rpc.condition import NodeCondition
from tollway.clock import wall_clock
from tollway.operations.audit.report import Books, Difference, DifferenceKind, Report
from tollway.store import audits, readings
from tollway.store.readings import (
    Aged,
    GasAccount,
    GasReading,
    IrisReading,
    Obstacle,
    ProcessReading,
    RoutesReading,
)

WORDS = MARKUP + ESCAPE


async def add(world):
    network = world.chains[BASE].network
    accounts = [
        GasAccount(
            address=network.treasury, is_treasury=True, balance=10**16, spent_per_second=3e11
        ),
        GasAccount(address=network.gas_addresses[0], is_treasury=False, balance=12_345),
    ]
    spare = NodeCondition(
        number=1,
        provider="example.org",
        trouble=WORDS,
        asked_seconds_ago=1,
        same_for_seconds=90,
        calls_per_second={"": 20, "eth_getLogs": 1.6},
        batch_size=10,
    )
    minter = ProcessReading(
        component="minter",
        host=MARKUP,
        networks=[BASE],
        unready=Obstacle("service", WORDS),
        nodes={BASE: [spare]},
    )
    found = [
        Aged(BASE, 0, GasReading(accounts=accounts)),
        Aged(BASE, 0, RoutesReading(closed={ARBITRUM: Obstacle("contract_paused", WORDS)})),
        Aged("", 0, IrisReading(trouble=WORDS)),
        Aged("sample", 0, minter),
    ]
    went = dict.fromkeys(("refunded", "inFlight", "operator"), "0")
    books = Books(
        decimals=6,
        came={"opening": "0", "pulled": "1250000000", "unattributed": "0"},
        went=went | {"delivered": "1200000000", "fees": "7500000", "owed": "42500000"},
        held="50000000",
        unbooked="100000",
        balance="50100000",
    )
    differences = [
        Difference(DifferenceKind.EFFECT_UNPROVEN, BASE, settlement_id(14), WORDS),
        Difference(DifferenceKind.OUTFLOW_UNEXPLAINED, BASE, f"0x{'ab' * 32}", WORDS),
    ]
    now, listed = wall_clock(), {"differences": differences, "counts": {BASE: 2}}
    report = Report(ok=False, finished_at=now, pending=3, networks={BASE: books}, **listed)
    connection = await asyncpg.connect(world.stack.database)
    await readings.save(connection, found)
    await audits.store_report(connection, msgspec.json.encode(report).decode(), now, whole=True)
    await connection.close()
