"""The real guard and fence after a restore that has forgotten a refund."""

from contextlib import suppress
from datetime import timedelta

import msgspec
import pytest

from tests.chains.solana.test_silence import (
    NO_HISTORY,
    REFUND,
    hide,
    refund_that_leaves_the_lamports_alone,
    through,
)
from tests.support.hostile.solana import Backends
from tests.support.solana_cluster import BUYER, KEYS
from tollway.burner.guard import Fence, Guard
from tollway.chains.ports import Unavailable, Void
from tollway.chains.sender.attempts import EffectRequest
from tollway.chains.solana import adapter
from tollway.chains.solana.calls import OPEN_TOKEN_ACCOUNT
from tollway.clock import wall_clock
from tollway.messages.calls import Upkeep
from tollway.store.treasuries import TreasuryRow


class Restored:
    """The guard's book and the fence's sender, in memory."""

    def __init__(self, cluster, opening, rpc, *, fenced=True):
        network = msgspec.structs.replace(cluster.network, treasury_fence=fenced)
        self._network, self._chain = network, adapter.chain(network, rpc, wall_clock, KEYS)
        treasury = adapter.treasury(network, rpc, lambda: wall_clock() - timedelta(hours=1))
        self._guard = Guard(treasury, self, Fence(network, self, self))
        self._ledger, self._keys, self._seen = cluster.ledger, {}, set()
        self.failures_to_commit = 0
        self.row = TreasuryRow(
            network=network.id,
            address=network.treasury,
            opened_at=wall_clock(),
            opening_balance=opening.balance,
            opening_cursor=opening.cursor,
            signings_cursor=opening.cursor,
            cleared_epoch="before",
            epoch="after",
            unknown=[],
        )

    async def read(self):
        return self.row

    async def compare(self, seen, tx_hashes, cursor, *, clear):
        if self.failures_to_commit:
            self.failures_to_commit -= 1
            return None
        self._seen |= {self._keys[each] for each in tx_hashes if each in self._keys}
        unknown = [each for each in tx_hashes if each not in self._keys]
        self.row = msgspec.structs.replace(
            seen,
            signings_cursor=cursor,
            unknown=seen.unknown + unknown,
            cleared_epoch=seen.epoch if clear else seen.cleared_epoch,
        )
        return unknown

    async def seen_final(self, keys):
        return self._seen & set(keys)

    async def do_upkeep(self, upkeeps):
        for order in (EffectRequest.for_upkeep(self._network.id, each) for each in upkeeps):
            with suppress(Unavailable):
                draft = await self._chain.prepare(order.key, order.call)
                [signed] = await self._chain.sign([draft], {})
                self._keys[signed.tx_hash] = order.key
                await self._chain.broadcast([signed])
        return {}

    async def state_after(self, looks, blocks_apart=10):
        for _ in range(looks):
            if self.row.state == "checking":
                self._ledger.skip(blocks_apart, 0)
                with suppress(Unavailable):
                    await self._guard.look()
        return self.row.state


async def backup(cluster):
    """Of a treasury with a past, which its listings can reach back to."""
    await cluster.make("earlier", Upkeep(name=OPEN_TOKEN_ACCOUNT))
    return await cluster.treasury.opening()


async def test_a_slow_clock_and_a_backend_far_behind_hide_no_forgotten_refund(cluster):
    opening, lag = await backup(cluster), 300
    cluster.ledger.skip(1000, 0)
    await cluster.make("refund", REFUND)

    async def far_behind(call, forward):
        if call["method"] == "getEpochInfo":
            cluster.ledger.skip(20, 0)
        return await Backends().behind(lag, call, forward)

    async with through(cluster, far_behind) as rpc:
        restored = Restored(cluster, opening, rpc)
        if await restored.state_after(5) == "open":
            await cluster.make("refund", REFUND)
        lag = 0
        state = await restored.state_after(30)

    assert (state, cluster.usdc(BUYER.pubkey())) == ("halted", 10_000_700)


async def test_once_the_fence_is_final_nothing_signed_before_it_can_land(cluster):
    opening, forgotten = await backup(cluster), await cluster.signed("refund", REFUND)

    restored = Restored(cluster, opening, cluster.rpc)
    assert await restored.state_after(60, blocks_apart=4) == "open"

    assert isinstance(await cluster.send(forgotten), Void)


@pytest.mark.parametrize("fenced", [False, True])
async def test_a_look_that_was_not_stored_is_made_again_as_strictly(cluster, fenced):
    opening = await backup(cluster)
    await refund_that_leaves_the_lamports_alone(cluster)
    cluster.distortions |= NO_HISTORY
    # A wait that takes no blocks, so that one page holds them all.
    heights = iter([0])
    cluster.distortions["getEpochInfo"] = lambda tip: tip | {"blockHeight": next(heights, 1000)}
    restored = Restored(cluster, opening, cluster.rpc, fenced=fenced)
    restored.failures_to_commit = 8

    assert await restored.state_after(12, blocks_apart=1) == "halted"


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="what cancels out shows no gap")
async def test_a_hole_hides_no_refund_whose_cost_a_deposit_makes_up(cluster):
    opening = await backup(cluster)
    hide(cluster, *await refund_that_leaves_the_lamports_alone(cluster))

    assert await Restored(cluster, opening, cluster.rpc).state_after(30) == "halted"
