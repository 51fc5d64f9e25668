"""Which commands a sender takes."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.store.rows import NETWORK, OTHER_NETWORK, payout, settlement
from tollway.messages.calls import Transfer
from tollway.messages.steps import Step
from tollway.runtime.vetting import why_unfounded
from tollway.saga.commands import command_for
from tollway.saga.table import State

HERE = SimpleNamespace(id=NETWORK.id, decimals=6, treasury_addresses=("0xNew", NETWORK.treasury))


def pull(*, direct=False, decimals=6, **changes):
    made = settlement(1, State.PULLING, direct=direct, decimals=decimals)
    return replace(made, payment=replace(made.payment, **changes))


def why(saga, network=HERE, **changes):
    return why_unfounded(replace(command_for(saga, 1), **changes), saga, network, saga.step)


@pytest.mark.parametrize(
    "saga",
    [
        payout(),
        settlement(1, State.REFUNDING),
        pull(),
        pull(pay_to="0xnew"),
        pull(pay_to="seller", direct=True),
    ],
)
def test_the_coordinators_own_command_is_taken_on_its_network_alone(saga):
    assert why(saga) is None
    assert why(saga, OTHER_NETWORK)
    assert why(saga, step=Step.MINT)


@pytest.mark.parametrize(
    ("saga", "recipient", "amount"),
    [
        (payout(), "thief", 1000),
        (payout(), "seller", 1001),
        (settlement(1, State.REFUNDING), "thief", 1000),
        (settlement(1, State.REFUNDING), "buyer", 1001),
    ],
)
def test_another_recipient_or_amount_is_refused(saga, recipient, amount):
    assert "differs" in why(saga, task=Transfer(recipient=recipient, amount=amount))


@pytest.mark.parametrize(
    ("saga", "cause"),
    [
        (pull(pay_to="thief"), "not to a treasury"),
        (pull(payer="0xNEW"), "own transfer"),
        (pull(payer=NETWORK.treasury, pay_to="seller", direct=True), "own transfer"),
        (pull(decimals=0), "units"),
    ],
)
def test_a_stored_payment_that_brings_in_no_money_is_not_pulled(saga, cause):
    assert cause in why(saga)
