"""Measurements with the default timers. They take minutes, so they run only when asked for:

OUTAGE_SECONDS=300 pytest -s tests/stack/faults/test_default_settings.py
"""

import asyncio
import os
from statistics import median
from time import monotonic

import pytest

from tests.stack.faults import outage
from tests.stack.faults.mesh import open_mesh
from tests.support.books import open_books, signed
from tests.support.rpc_proxy import silent
from tests.support.world import ARBITRUM, BASE

OUTAGE_SECONDS = float(os.environ.get("OUTAGE_SECONDS", 0))

pytestmark = [
    pytest.mark.skipif(not OUTAGE_SECONDS, reason="set OUTAGE_SECONDS to run it"),
    pytest.mark.timeout(OUTAGE_SECONDS + 600),
]


@pytest.fixture(scope="module")
async def mesh(tmp_path_factory):
    async with open_mesh(tmp_path_factory.mktemp("defaults"), {}) as mesh:
        yield mesh


async def test_a_payout_whose_burner_is_killed_settles_within_30_seconds(mesh):
    async with open_books(mesh) as books:
        payment = await books.accrued(BASE, BASE)
        with mesh.base.dropping():
            await books.release(payment)
            await signed(payment, "transfer")
            await asyncio.gather(*map(mesh.stack.kill, mesh.stack.replicas("burner")))
        killed_at = monotonic()
        await payment.reaches("settled")
        print(f"\nsettled {(seconds := monotonic() - killed_at):.1f} s after the kill")
        assert seconds < 30


async def test_one_chain_down_does_not_slow_the_other(mesh):
    async def seconds_to_settle():
        payment, started = await books.sign(BASE, BASE), monotonic()
        await (await payment.succeeds()).reaches("settled")
        return monotonic() - started

    async with open_books(mesh) as books:
        stuck = await outage.waiting_for(books, ARBITRUM, BASE)
        before, during = [await seconds_to_settle() for _ in range(10)], []
        async with outage.stuck_behind(silent(mesh.arbitrum.proxy), books, stuck):
            ends_at = monotonic() + OUTAGE_SECONDS
            while monotonic() < ends_at:
                during.append(await seconds_to_settle())
            shown = [(s := await each.status()).get("error", s["status"]) for each in stuck]
        back_at = monotonic()
        await outage.finish(stuck)
        print(f"\nmedian to settle: {median(before):.2f} s before, {median(during):.2f} s during")
        print(f"{shown} finished {monotonic() - back_at:.1f} s after the chain came back")
        assert median(during) < 1.5 * median(before)
