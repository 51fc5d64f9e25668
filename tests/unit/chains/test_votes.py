import pytest
from msgspec.structs import replace

from tollway.chains.agreement.votes import View, Vote, releases_money, tally, vote
from tollway.chains.ports import Depth, Mined, Unseen, Void
from tollway.messages.calls import Payment, Proof, Pull, Transfer

PROOF = Proof(tx_hash="a", event_id="a:0", amount=5)
LANDED = Mined(depth=Depth.FINAL, proof=PROOF)
INCLUDED = replace(LANDED, depth=Depth.INCLUDED)
REVERTED = Mined(depth=Depth.FINAL, failure="reverted")
FILLED = Mined(depth=Depth.FINAL)
VOID = Void("expired")
PULL = Pull(Payment(network="n", identity="i", payer="p", pay_to="t", amount=5, authorization=b""))
TRANSFER = Transfer(recipient="r", amount=5)


def test_a_final_pull_and_every_kind_of_death_release_money():
    statuses = (LANDED, INCLUDED, REVERTED, FILLED, VOID, Unseen(), None)
    assert [s for s in statuses if releases_money(PULL, s)] == [LANDED, REVERTED, FILLED, VOID]
    assert [s for s in statuses if releases_money(TRANSFER, s)] == [REVERTED, FILLED, VOID]


@pytest.mark.parametrize(
    ("verdict", "view", "expected"),
    [
        (LANDED, View(LANDED), Vote.FOR),
        (LANDED, View(replace(LANDED, cost=9)), Vote.FOR),
        (LANDED, View(INCLUDED), Vote.NONE),
        (LANDED, View(Unseen()), Vote.NONE),
        (LANDED, View(), Vote.NONE),
        (LANDED, View(REVERTED), Vote.AGAINST),
        (LANDED, View(VOID), Vote.AGAINST),
        (LANDED, View(replace(LANDED, proof=replace(PROOF, amount=4))), Vote.AGAINST),
        (REVERTED, View(REVERTED), Vote.FOR),
        (REVERTED, View(replace(REVERTED, depth=Depth.ANSWER)), Vote.NONE),
        (REVERTED, View(INCLUDED), Vote.AGAINST),
        # Both call the filler dead, but only one would end the attempt that it replaced.
        (FILLED, View(VOID), Vote.AGAINST),
        (FILLED, View(Unseen(), [INCLUDED]), Vote.AGAINST),
        (VOID, View(Void("in other words")), Vote.FOR),
        (VOID, View(REVERTED), Vote.FOR),
        (VOID, View(FILLED), Vote.NONE),
        (VOID, View(Unseen("in doubt")), Vote.NONE),
        (VOID, View(INCLUDED), Vote.AGAINST),
    ],
)
def test_a_vote(verdict, view, expected):
    assert vote(verdict, view) is expected


@pytest.mark.parametrize(
    ("shown", "is_agreed"),
    [
        ([VOID, VOID], True),
        ([VOID, None], False),
        ([VOID, None, VOID], True),
        ([VOID, VOID, LANDED], False),
    ],
)
def test_it_takes_two_for_and_none_against(shown, is_agreed):
    views = {f"rpcUrls[{n}]": View(status) for n, status in enumerate(shown)}
    assert tally(VOID, views).is_agreed is is_agreed
