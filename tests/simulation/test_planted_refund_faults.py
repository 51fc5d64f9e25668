"""Breaks the real code of refunds and reserves, to show that each of their invariants can fail."""

import pytest
from msgspec.structs import replace

from tests.simulation import checks, journal, refund_checks, refunds, reserves, sagas
from tests.simulation.chance import Violation
from tests.simulation.database import Database
from tests.simulation.refunding import CANCELS, KEEPS_A_RESERVE, REFUNDS, REPEATS
from tests.simulation.run import World
from tollway.chains.sender import attempts
from tollway.coordinator import refunder
from tollway.operations.refunds import Refunds
from tollway.saga import refunds as rules
from tollway.saga import reserves as funding
from tollway.saga.signals import Target

HOLDS = "operator: holds what is leaving"
EVERY_WAY = [REFUNDS, CANCELS, KEEPS_A_RESERVE, HOLDS, "operator: holds"]


def trusts_every_transfer(patch):
    """The burner's own check would hide the fault."""
    patch(journal, "is_unfounded", lambda tables, id: False)


def forgets_earlier_parts(patch):
    trusts_every_transfer(patch)
    for module in (rules, funding):
        patch(module, "why_too_much", lambda payment, refunded, amount: None if amount else "none")


def refunds_whole_beside_a_part(patch):
    trusts_every_transfer(patch)
    patch(Target, "is_split", False)
    patch(Database, "_check_whole", lambda self, old: None)


def funds_before_the_pull_is_final(patch):
    trusts_every_transfer(patch)
    refunds_what_the_merchant_lacks(patch)
    patch(refunds, "can_fund", lambda tables, payment: True)


def signs_a_cancelled_refund(patch):
    bar = attempts.why_saga_blocks
    patch(attempts, "why_saga_blocks", lambda order, state, _, held: bar(order, state, False, held))


def ignores_the_key(patch):
    make = Refunds.make
    patch(Refunds, "make", lambda self, id, new, key, sender: make(self, id, new, None, sender))


def refunds_what_the_merchant_lacks(patch):
    patch(funding._Pool, "pay", lambda self, refund, fee: True)
    # The count of the reserve would catch it before any chain could.
    patch(refund_checks.RefundChecks, "recount", lambda self, pool: None)


def leaves_a_refund_in_the_reserve(patch):
    patch(funding._Pool, "pay", lambda self, refund, fee: self.gather("", refund.amount + fee))


def withholds_from_held_payments(patch):
    patch(reserves, "is_free", lambda tables, s: s.id in tables.holds or sagas.is_free(tables, s))


def signs_a_held_refund(patch):
    bar = attempts.why_saga_blocks

    def blocks(order, state, stopped, held):
        return bar(order, state, stopped, held and not order.key.startswith("ref_"))

    patch(attempts, "why_saga_blocks", blocks)


def pays_out_what_a_held_payment_gave(patch):
    fund = refunder.fund

    def blind(reserve, terms, now):
        return fund(replace(reserve, kept=0), terms, now)

    patch(refunder, "fund", blind)


def pays_out_the_fee_of_a_cancelled_refund(patch):
    patch(funding._Pool, "restore_fees", lambda self: None)
    patch(funding._Pool, "hand_back", lambda self, surplus: None)


def withholds_fees_for_a_reserve(patch):
    fund = refunder.fund

    def generous(reserve, terms, now):
        return fund(
            replace(reserve, accruals=[replace(a, fee=0) for a in reserve.accruals]), terms, now
        )

    patch(refunder, "fund", generous)


def pays_out_past_a_short_refund(patch):
    fund = refunder.fund

    def hasty(reserve, terms, now):
        waiting = [(refund, payment) for refund, payment in reserve.waiting if not refund.short_at]
        return fund(replace(reserve, waiting=waiting), terms, now)

    patch(refunder, "fund", hasty)


def pools_ahead_of_refunds(patch):
    patch(
        sagas.SagaTransaction, "_must_wait", lambda self, key: key in sagas.releasing(self.tables)
    )


def takes_nothing_from_other_sales(patch):
    patch(funding._Pool, "withhold_until", lambda self, balance: None)


# Each with the invariant that it must break, and the faults of the world that bring it out.
PLANTED = [
    (forgets_earlier_parts, refund_checks.NO_MORE_BACK, [REFUNDS, REPEATS]),
    (refunds_whole_beside_a_part, refund_checks.NO_MORE_BACK, [REFUNDS, "operator: signals"]),
    (funds_before_the_pull_is_final, refund_checks.REFUNDS_ONCE, [REFUNDS]),
    (signs_a_cancelled_refund, refund_checks.REFUNDS_ONCE, [REFUNDS, CANCELS]),
    (ignores_the_key, refund_checks.ONE_PER_KEY, [REFUNDS, REPEATS]),
    (refunds_what_the_merchant_lacks, refund_checks.OWN_MONEY, [REFUNDS]),
    (leaves_a_refund_in_the_reserve, refund_checks.RESERVES_ADD_UP, [REFUNDS]),
    (withholds_from_held_payments, refund_checks.HELD_STAYS, EVERY_WAY),
    (signs_a_held_refund, checks.HOLDS_STOP, [REFUNDS, HOLDS]),
    (pays_out_what_a_held_payment_gave, refund_checks.HELD_STAYS, [REFUNDS, CANCELS, HOLDS]),
    (pays_out_the_fee_of_a_cancelled_refund, refund_checks.FEES_STAY, [REFUNDS, CANCELS]),
    (withholds_fees_for_a_reserve, refund_checks.FEES_STAY, [KEEPS_A_RESERVE]),
    (pays_out_past_a_short_refund, refund_checks.REFUNDS_FIRST, [REFUNDS, KEEPS_A_RESERVE]),
    (pools_ahead_of_refunds, refund_checks.REFUNDS_FIRST, [REFUNDS]),
    (takes_nothing_from_other_sales, checks.CONVERGES, [REFUNDS]),
]


@pytest.mark.parametrize(("plant", "invariant", "needs"), PLANTED)
def test_the_simulation_catches_code_that(plant, invariant, needs, monkeypatch):
    plant(monkeypatch.setattr)
    for seed in range(500):
        # Only the faults that it needs, since a calm run is a cheap one.
        world = World(seed, faults=needs)
        try:
            world.play()
        except Violation as violation:
            if violation.invariant == invariant:
                return
    pytest.fail(f"no seed broke '{invariant}'")
