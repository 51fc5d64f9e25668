"""Breaks the code of channels and metered charges, to show that the simulation notices."""

from itertools import islice

import pytest
from msgspec.structs import replace

from tests.simulation import channel_checks, channel_store, checks
from tests.simulation.chance import Violation
from tests.simulation.channel_node import LEAVES_LOGS_OUT
from tests.simulation.channel_users import CHANNELS, COPIES, HOLDS, REFUNDS, WITHDRAWS
from tests.simulation.charges import BY_PERMIT2, CHARGES_ANEW
from tests.simulation.claims import Claims
from tests.simulation.rotation import REPLACES
from tests.simulation.run import World
from tollway.burner.unswept import Unswept
from tollway.coordinator import creditor
from tollway.gateway.channels import rules, states
from tollway.gateway.settle import admission
from tollway.operations.treasury import emptying
from tollway.puller import channel_calls, channel_watch
from tollway.saga import postings
from tollway.saga.channels import following
from tollway.saga.channels.contract import Claimed, Search
from tollway.saga.fees import Tariff

MOST_RUNS = 300
LEAST_ODDS = 0.5
FAR_BEHIND = "chain: backend far behind"


def credits_what_the_newest_block_shows(patch):
    async def search(self, taken, final):
        def as_seen(channel):
            seen, place = channel.awaited, {"channel_id": channel.id, "tx_hash": ""}
            event = Claimed(start=channel.credited, total=seen.total, height=seen.height, **place)
            return Search([event], seen.height)

        return {channel.id: as_seen(channel) for channel in taken if channel.awaited}

    patch(channel_watch.ChannelWatch, "_search", search)


def credits_the_running_total(patch):
    next_claims = following.next_claims
    patch(
        following, "next_claims", lambda *given: [replace(e, start=0) for e in next_claims(*given)]
    )


def credits_one_merchant_for_all(patch):
    settlement_of = creditor.settlement_of

    def for_the_first(*given, **options):
        return replace(settlement_of(*given, **options), merchant_id="mer_a")

    patch(creditor, "settlement_of", for_the_first)


def takes_missing_logs_for_no_claim(patch):
    after_search = following.after_search

    def credulous(channel, search, final):
        return after_search(replace(channel, credited=channel.awaited.total), search, final)

    patch(following, "after_search", credulous)


def pays_before_the_sweep(patch):
    patch(Unswept, "perform", lambda self, handler, command: handler(command))


def books_a_claim_as_in_the_treasury(patch):
    legs = postings._settlement_legs
    patch(postings, "_settlement_legs", lambda s: [leg for leg in legs(s) if leg[0] != "unswept"])


def reports_the_newest_balance(patch):
    patch(rules, "to_report", lambda newest, deep: newest)


def believes_a_backend_that_lags(patch):
    patch(states, "_from_height", lambda height, read: read())


def tells_every_caller_of_a_deposit(patch):
    patch(channel_store, "_tell_one", lambda tables, telling: True)


def signs_whatever_refund_is_asked(patch):
    patch(rules, "refundable", lambda refund, state: min(refund.amount, state.unclaimed))


def gives_up_a_refund_that_is_out(patch):
    patch(channel_calls, "_is_out", lambda call: False)


def leaves_a_withdrawal_to_the_seller(patch):
    patch(following, "claim_before_withdrawal", lambda channel, now: None)


def tells_no_one_of_a_withdrawal(patch):
    patch(channel_watch, "withdrawal_of", lambda config, state: None)


def closes_a_treasury_with_open_channels(patch):
    left_over = emptying._left_over

    def careless(row, expected, *rest):
        return left_over(row, replace(expected, channel=None), *rest)

    patch(emptying, "_left_over", careless)


def takes_a_repeat_with_another_charge(patch):
    check = admission.check_repeat

    def lax(known, payment, merchant):
        check(known, replace(payment, amount=known.amount), merchant)

    patch(admission, "check_repeat", lax)


def pulls_after_a_charge_of_zero(patch):
    patch(Claims, "_is_charged_zero", lambda self, settlement: False)


def refuses_a_charge_below_the_fees(patch):
    patch(Tariff, "is_below_fees", lambda self, amount, in_batch: False)


def takes_the_whole_fee_of_a_small_charge(patch):
    patch(Tariff, "cut_fee", Tariff.fee_per_payment)


# Each with the invariant that it must break, and the faults of the world that bring it out.
PLANTED = [
    (credits_what_the_newest_block_shows, channel_checks.CREDITED_ONCE, [CHANNELS]),
    (credits_the_running_total, channel_checks.CREDITED_ONCE, [CHANNELS]),
    (credits_one_merchant_for_all, channel_checks.CREDITED_ONCE, [CHANNELS]),
    (takes_missing_logs_for_no_claim, checks.CONVERGES, [CHANNELS, LEAVES_LOGS_OUT]),
    (pays_before_the_sweep, channel_checks.SWEPT_FIRST, [CHANNELS]),
    (books_a_claim_as_in_the_treasury, checks.BOOKS_CLOSE, [CHANNELS]),
    (reports_the_newest_balance, channel_checks.TRUE_BALANCE, [CHANNELS, "stranger: pulls"]),
    (believes_a_backend_that_lags, channel_checks.TRUE_BALANCE, [CHANNELS, REFUNDS, FAR_BEHIND]),
    (tells_every_caller_of_a_deposit, channel_checks.ONE_DEPOSIT, [CHANNELS, "seller: repeats"]),
    (
        signs_whatever_refund_is_asked,
        channel_checks.REFUND_LEAVES_CLAIM,
        [CHANNELS, REFUNDS, COPIES],
    ),
    (
        gives_up_a_refund_that_is_out,
        channel_checks.REFUND_STANDS,
        [CHANNELS, REFUNDS, HOLDS, "chain: reverted"],
    ),
    (leaves_a_withdrawal_to_the_seller, channel_checks.CLAIMED_IN_TIME, [CHANNELS, WITHDRAWS]),
    (tells_no_one_of_a_withdrawal, channel_checks.CLAIMED_IN_TIME, [CHANNELS, WITHDRAWS]),
    (closes_a_treasury_with_open_channels, checks.CLOSES_LAST, [CHANNELS, REPLACES]),
    (
        takes_a_repeat_with_another_charge,
        checks.ONE_CHARGE,
        [BY_PERMIT2, CHARGES_ANEW, "seller: sends a key"],
    ),
    (pulls_after_a_charge_of_zero, checks.ONE_CHARGE, [BY_PERMIT2, CHARGES_ANEW]),
    (refuses_a_charge_below_the_fees, checks.SMALL_CHARGE, [BY_PERMIT2]),
    (takes_the_whole_fee_of_a_small_charge, checks.SMALL_CHARGE, [BY_PERMIT2]),
]


def calm_worlds(faults):
    """With only these faults, since a calm run is a cheap one."""
    worlds = (World(seed, faults=faults) for seed in range(10 * MOST_RUNS))
    from_the_start = [fault for fault in (CHANNELS, REPLACES) if fault in faults]
    return islice((w for w in worlds if all(map(w.reached.get, from_the_start))), MOST_RUNS)


@pytest.mark.parametrize(("plant", "invariant", "needs"), PLANTED)
def test_the_simulation_catches_code_that(plant, invariant, needs, monkeypatch):
    plant(monkeypatch.setattr)
    for world in calm_worlds(needs):
        world.odds |= {fault: max(world.odds[fault], LEAST_ODDS) for fault in needs}
        try:
            world.play()
        except Violation as violation:
            if violation.invariant == invariant:
                return
    pytest.fail(f"no seed broke '{invariant}'")
