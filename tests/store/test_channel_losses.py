"""Channels' claims after a restore, and after a leak."""

from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from msgspec.structs import replace

from tests.store.rows import NOW, POLICY, at, merchant
from tests.store.test_channel_views import channel, claim
from tests.store.test_leaks import NETWORK, leak, sql  # noqa: F401
from tests.store.test_lost_payouts import HERE, SETTINGS, THERE
from tollway.chains.ports import Outflow
from tollway.messages.calls import Proof
from tollway.operations.leak.report import report
from tollway.operations.treasury.accounting import Accountant, AccountingRefused
from tollway.operations.treasury.matching import OutflowMatcher
from tollway.store.channels import channels

CLAIMED, FEE, BRIDGE_FEE = 10**6, 1700, 2000
# What a top-up that the restore forgot had added to the claim's fee.
FORGOTTEN = 820
PAID = CLAIMED - FEE - FORGOTTEN - BRIDGE_FEE


async def lost_payout(store):
    """Halts the treasury on a burn, beside deposits that could explain it. Gives an accountant."""
    insert = """INSERT INTO movements (network, event_id, tx_hash, amount, counterparty, booked_as)
                VALUES ($1, 'burn:0', 'burn', $2, '', NULL),
                       ($1, 'in:0', 'in', $3, '', 'deposit')"""
    await store.database.execute(insert, HERE, -PAID, 10**9)
    book = store.book(NETWORK)
    assert await book.compare(await book.read(), ["burn"], "1", clear=False)
    treasury = SimpleNamespace(
        outflow=AsyncMock(return_value=Outflow(amount=PAID, recipient="0" * 64, slot=0)),
        prove=AsyncMock(return_value=Proof(tx_hash="burn", event_id="burn:0", amount=PAID)),
    )
    matcher = OutflowMatcher(SETTINGS, store.database, NETWORK, treasury)
    return Accountant(matcher, "key", "operator", lambda: NOW)


@pytest.mark.parametrize("policy", [None, POLICY])
async def test_a_claim_that_a_lost_payout_paid_is_not_paid_again(sql, policy):  # noqa: F811
    await sql.save(merchant(network=THERE, policy=policy))
    await channels.put(sql.database, [own := channel(due_at=at(86400))])
    accountant = await lost_payout(sql)

    async def account():
        await accountant.as_merchant("burn", "mer_1", with_unclaimed=False, force=False)

    with pytest.raises(AccountingRefused, match="not credited yet"):
        await account()
    assert (await channels.find(sql.database, [own.id]))[own.id].due_at == NOW
    await sql.database.execute("UPDATE channels SET credited_until = $1", int(NOW.timestamp()))
    terms = {"fee": FEE, "payout_fee": None if policy else BRIDGE_FEE}
    sale = await claim(sql, 1, own, None, amount=CLAIMED, **terms)
    with pytest.raises(AccountingRefused, match="not credited yet"):
        await account()
    await sql.database.execute("UPDATE channel_claims SET is_settlement = true")
    await sql.put(sale, replace(sale, id="stl_2", amount=2 * CLAIMED, pulled_at=NOW))
    await account()

    assert [(await sql.get(id)).state for id in ("stl_1", "stl_2")] == ["in_payout", "accruing"]
    [made] = await sql.database.fetch("SELECT gross, payout_fee, dust_out FROM payouts")
    assert tuple(made) == (CLAIMED, BRIDGE_FEE, FORGOTTEN)


async def test_what_is_still_to_be_swept_into_a_leaked_treasury_counts_as_lost(sql):  # noqa: F811
    await channels.put(sql.database, [own := channel()])
    await claim(sql, 1, own)
    await leak(sql)

    found = await report(sql.database, NETWORK, ())

    assert (found.unswept, found.shortfall, found.merchants[0].amount) == ("1000",) * 3
    assert "channels have yet to sweep" in found.obstacles[-1]
