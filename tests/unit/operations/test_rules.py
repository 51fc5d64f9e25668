import csv
import io
from datetime import UTC, datetime, timedelta
from random import Random

import pytest
from msgspec.structs import replace

from tollway.messages.calls import MintTarget
from tollway.operations.treasury import recovery
from tollway.operations.treasury.matching import Match, sole_match
from tollway.saga.fees import Tariff
from tollway.saga.merchants import Merchant
from tollway.saga.pooling import Accrual, Pool, PoolRoute, plan
from tollway.spreadsheet import csv_lines

NOW = datetime(2026, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize("cell", ["=1+1", "+1", "-1", "@A1", "\t=1", "\r=1", "  =1", "\uff1d1"])
def test_a_formula_stays_text(cell):
    [row] = csv.reader(io.StringIO(csv_lines([[cell, -5, None, 'a,"b"\n=c']]), newline=""))
    assert row == [f"'{cell}", "-5", "", 'a,"b"\n=c']


def test_a_rebuilt_batch_takes_every_known_member_and_no_later_payment():
    random = Random(8)
    tariff = Tariff(platform_bps=0, pull_fee=5000, payout_fee=20_000, decimals=7, bridged=True)
    route = PoolRoute(tariff=tariff, seller_domain=6, limit=10**14)
    target = MintTarget(recipient=b"")
    merchant = Merchant(id="m", wallet="w", network="there", target=target, created_at=NOW)
    for _ in range(300):
        accruals = [
            Accrual(f"stl_{n}", random.randint(30_000, 10**6), 5000, None, 0, NOW, NOW, "x402", "")
            for n in range(8)
        ]
        batched, known = random.randint(1, 8), random.randint(0, 8)
        left = sum(accrual.net for accrual in accruals[:batched]) - tariff.payout_fee
        amount = left - tariff.dust(left)

        members = recovery.covered_accruals(accruals[:known], amount, route)
        batch = recovery.rebuild_payout(
            merchant, "here", route, members, amount=amount, tx_hash="h", sequence=1, now=NOW
        )

        assert members == accruals[: min(batched, known)]
        assert sum(batch.fee_shares) == batch.payout.payout_fee <= tariff.payout_fee
        assert batch.payout.dust_out < tariff.grain


@pytest.mark.parametrize("decimals", [6, 7])
def test_a_rebuilt_immediate_payout_has_the_member_and_the_figures_of_the_lost_one(decimals):
    random = Random(9)
    quoted = Tariff(platform_bps=10, pull_fee=500, payout_fee=2000, decimals=decimals, bridged=True)
    target = MintTarget(recipient=b"")
    merchant = Merchant(id="m", wallet="w", network="there", target=target, created_at=NOW)
    for _ in range(300):
        amounts = [random.randint(10**4, 10 ** random.randint(5, 10)) for _ in range(8)]
        accruals = [
            Accrual(f"stl_{n}", amount, 500 + amount // 1000, 2000, 0, NOW, NOW, "x402", "")
            for n, amount in enumerate(amounts)
        ]
        tariff = replace(quoted, min_fee_parts=random.choice([0, 1000, 50_000]))
        route = PoolRoute(tariff=tariff, seller_domain=6, limit=10**14)
        pool = Pool(merchant=merchant, network="here", next_sequence=1, dust=0, accruals=accruals)
        lost = random.choice(plan(pool, route, NOW, timedelta(days=1)))
        amount = lost.payout.amount

        members = recovery.paid_accruals(merchant, accruals, amount, route, deposits=10**14)
        batch = recovery.rebuild_payout(
            merchant, "here", route, members, amount=amount, tx_hash="h", sequence=1, now=NOW
        )

        assert (members, batch.fee_shares) == (lost.members, lost.fee_shares)
        for figure in ("gross", "member_fees", "payout_fee", "dust_out"):
            assert getattr(batch.payout, figure) == getattr(lost.payout, figure)


def test_a_match_is_sole_when_the_others_are_the_same_merchants_money():
    def match(id, merchant, kind="payout", certain=False):
        return Match(kind=kind, id=id, merchant_id=merchant, certain=certain)

    assert sole_match([]) is None
    assert sole_match([match("a", "m"), match("b", "m")]).id == "a"
    assert sole_match([match("a", "m"), match("b", "n")]) is None
    assert sole_match([match("a", "m"), match("b", "m", "refund")]) is None
    assert sole_match([match("a", "m"), match("b", "n", certain=True)]).id == "b"
