from tests.support.world import BASE, SOLANA
from tollway.recorder.gauges import FAILED, IN_FLIGHT, OLDEST, OPEN, OWED, figures_of
from tollway.saga.table import State
from tollway.store.gauges import StateCount


def test_each_saga_counts_where_its_money_is_and_where_its_step_runs():
    def tally(is_payout, state, count, usdc, age, retried=0):
        return StateCount(is_payout, state, BASE, SOLANA, count, usdc, age, retried)

    tallies = [
        tally(False, State.NEW, 1, 1, 1),
        tally(False, State.CONFIRMING, 2, 2, 20),
        tally(False, State.PULL_FAILED, 3, 4, 9000),
        tally(False, State.UNCLAIMED, 4, 8, 40),
        tally(False, State.REFUND_PENDING, 5, 16, 50),
        tally(True, State.BURNING, 6, 32, 60),
        tally(True, State.MINTING, 7, 64, 70, retried=2),
        tally(True, State.MINT_PENDING, 8, 128, 80),
        tally(True, State.RECORDING, 9, 256, 90),
    ]

    figures = figures_of(tallies, [BASE, SOLANA])

    def shown(gauge):
        return {labels: value for labels, value in figures[gauge].items() if value}

    assert shown(OWED) == {(BASE,): 8 + 16 + 32}
    assert shown(IN_FLIGHT) == {(BASE,): 64 + 128}
    assert shown(FAILED) == {
        ("PULL_FAILED", BASE): 3,
        ("REFUND_PENDING", BASE): 5,
        ("MINT_PENDING", SOLANA): 8 + 2,
    }
    steps = [("pull", BASE), ("refund", BASE), ("burn", BASE), ("mint", SOLANA), ("record", BASE)]
    assert shown(OPEN) == dict(zip(steps, [3, 5, 6, 15, 9], strict=True))
    assert shown(OLDEST) == dict(zip(steps, [20, 50, 60, 80, 90], strict=True))
