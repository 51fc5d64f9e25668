"""What an operator is told of keys, channels and deposits, and that each command is real."""

import shlex
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import cache
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tollway.cli.main import parser
from tollway.operations.channel_outlook import Claimant, outlook_of
from tollway.operations.gas_keys import GasKeyStanding, GasKeyView
from tollway.operations.rotation import authorizers, webhooks
from tollway.operations.rotation.gas import gas_views
from tollway.operations.rotation.treasuries import treasury_views
from tollway.operations.treasury.deposit_advice import choices, obstacles
from tollway.saga.channels.contract import ChannelState
from tollway.store.channels.search import ChannelStatus
from tollway.store.rosters import Roster, Standing, TreasuryRow

NOW = datetime(2030, 1, 1, 12, tzinfo=UTC)
BASE, HERE = "eip155:8453", "--network eip155:8453"
cli = cache(parser)


def commands(steps):
    """Gives each command, once the CLI has parsed it."""
    found = [step.command.removeprefix("tollway ") for step in steps if step.command]
    for command in found:
        cli().parse_args(shlex.split(command))
    return found


def network(*treasuries, id=BASE, reclaim=None):
    return SimpleNamespace(
        id=id,
        treasury=treasuries[0],
        treasury_addresses=treasuries,
        decimals=6,
        reclaim_after_seconds=reclaim,
    )


def row(address, standing=Standing.CURRENT, **changes):
    opened = TreasuryRow(
        network=BASE,
        address=address,
        opened_at=NOW,
        opening_balance=0,
        opening_cursor="",
        signings_cursor="",
        cleared_epoch="1",
        epoch="1",
        unknown=[],
        standing=standing,
    )
    return replace(opened, **changes)


def views(*rows, listed=("0xOld", "0xNew"), held=False, **settings):
    found = treasury_views(Roster(network(*listed, **settings), rows), held_for_leak=held)
    return {view.address: view for view in found}


READY = row("0xnew", Standing.STANDBY, ready_seconds_ago=5)
NEW = row("0xnew")
RETIRING = row("0xold", Standing.RETIRING, accepted_until=NOW, overlap_seconds_left=-1)
LEAKED = row("0xold", Standing.LEAKED)


def test_a_replacement_is_led_from_step_to_step():
    [alone] = views(row("0xold"), listed=["0xOld"]).values()
    assert (alone.is_unfinished, "otherTreasuries" in alone.steps[0].text) == (False, True)
    assert views(row("0xold"))["0xNew"].waits_for == "a burner to open its books"
    assert commands(views(row("0xold"), READY)["0xNew"].steps) == [
        f"treasury replace {HERE} --to 0xNew --overlap-seconds 604800"
    ]
    overlapping = views(replace(RETIRING, overlap_seconds_left=60), NEW)
    assert list(overlapping) == ["0xNew", "0xOld"]
    assert overlapping["0xOld"].waits_for == "its overlap to end, at 2030-01-01 12:00:00 UTC"
    assert commands(overlapping["0xOld"].steps) == [
        f"treasury overlap {HERE} --address 0xOld --overlap-seconds 0"
    ]
    emptying = views(replace(RETIRING, remaining="it holds 1500001, and pay_1 is unsent"), NEW)
    assert emptying["0xOld"].waits_for.endswith("it holds 1.500001 USDC, and pay_1 is unsent")
    assert commands(emptying["0xOld"].steps) == [f"treasury close {HERE} --address 0xOld"]
    closed = replace(RETIRING, is_closed=True)
    assert "ownAddresses" in views(closed, NEW)["0xOld"].steps[0].text
    assert "for 5 days" in views(closed, NEW, reclaim=432_000)["0xOld"].steps[0].text
    assert not any(view.is_unfinished for view in views(closed, NEW, listed=["0xNew"]).values())


def test_a_burners_note_from_the_overlap_is_not_repeated_after_it():
    stale = replace(RETIRING, remaining="it takes payments until 2030-01-01 12:00:00 UTC")
    assert views(stale, NEW)["0xOld"].waits_for == "a burner to look at it again"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (row("0xold"), replace(READY, ready_seconds_ago=301)),
        (row("0xold", unknown=["0x1"]), READY),
        (row("0xold", epoch="2"), READY),
    ],
)
def test_no_replacement_is_advised_that_would_be_refused(old, new):
    view = views(old, new)["0xNew"]
    assert view.summary.startswith("It cannot take over yet")
    assert commands(view.steps) == ["check"]


def test_a_leak_is_led_from_step_to_step():
    assert "otherTreasuries" in views(LEAKED, listed=["0xOld"], held=True)["0xOld"].steps[0].text
    assert commands(views(LEAKED, READY, held=True)["0xNew"].steps) == [
        f"treasury replace {HERE} --to 0xNew --overlap-seconds 0"
    ]
    assert commands(views(LEAKED, NEW, held=True)["0xOld"].steps) == [
        f"leak {verb} {HERE}" for verb in ("report", "book", "resume")
    ]
    assert commands(views(LEAKED, NEW)["0xOld"].steps) == [f"treasury close {HERE} --address 0xOld"]


def test_a_halted_treasury_is_not_said_to_pay():
    for rows in ([row("0xold", unknown=["0x1"])], [replace(RETIRING, unknown=["0x1"]), NEW]):
        view = views(*rows)["0xOld"]
        assert ("halted" in view.summary, commands(view.steps)) == (True, ["treasury status"])


@pytest.mark.parametrize(
    ("id", "standing", "attempts", "needed", "verbs"),
    [
        (BASE, GasKeyStanding.IN_USE, 0, "it is in use", ["retire"]),
        (BASE, GasKeyStanding.RETIRED, 0, "buyers may name it", ["can-drop"]),
        (BASE, GasKeyStanding.RETIRED, 2, "2 can still land", ["can-drop", "abandon"]),
        ("stellar:testnet", GasKeyStanding.RETIRED, 2, "2 can still land", ["can-drop"]),
        (BASE, GasKeyStanding.RETIRED, 0, None, []),
        (BASE, GasKeyStanding.DROPPED, 2, "2 can still land", []),
    ],
)
def test_a_gas_key_has_its_next_command(id, standing, attempts, needed, verbs):
    key = GasKeyView(
        network=id, address="K", standing=standing, open_attempts=attempts, needed_because=needed
    )
    view, former = gas_views(network("T", id=id), [key], ["K", "Gone"])
    assert commands(view.steps) == [f"gas {verb} K --network {id}" for verb in verbs]
    assert view.is_unfinished == (standing is not GasKeyStanding.IN_USE)
    assert ("safe to drop" in view.summary) == (needed is None)
    assert (former.address, former.standing) == ("Gone", "former")


@pytest.mark.parametrize(
    ("dropped", "count", "is_whole", "standing", "words"),
    [
        ([], 3, True, "retiring", "Still open: 3."),
        ([], 3, False, "retiring", "Still open: 3 or more."),
        ([], 0, False, "retiring", "were not counted"),
        ([], 0, True, "retiring", "take it out of authorizerKeys"),
        (["old"], 3, True, "dropped", "Put it back"),
        (["old"], 0, False, "dropped", "were not counted"),
        (["old"], 0, True, "former", "no open channel needs it"),
    ],
)
def test_an_authorizer_is_let_go_only_if_all_were_counted(
    dropped, count, is_whole, standing, words
):
    usage = authorizers.Usage(Counter(old=count), is_whole)
    new, old = authorizers.views_of(["new", "old"], dropped, usage)
    assert (new.standing, old.standing) == ("current", standing)
    assert words in " ".join([old.summary, *(step.text for step in old.steps)])
    assert commands(old.steps) == (["rotation"] if not (count or is_whole) else [])


def test_an_authorizer_that_no_puller_has_published_is_missed():
    [view] = authorizers.views_of([], [], authorizers.Usage(Counter()))
    assert (view.is_unfinished, "puller" in view.steps[0].text) == (True, True)


@pytest.mark.parametrize(
    ("counts", "standing", "encrypt"),
    [
        ((0, 0, 0), "unset", True),
        ((0, 2, 0), "dropped", False),
        ((2, 0, 2), "changing", True),
        ((2, 0, 0), "changing", False),
        ((1, 0, 0), "current", False),
    ],
)
def test_the_webhook_secrets_key(counts, standing, encrypt):
    view = webhooks.view_of(*counts)
    assert (view.standing, commands(view.steps)) == (standing, ["webhooks encrypt"] * encrypt)


def outlook(claimant=Claimant.TOLLWAY, *, since=60, charged=3_000_000, read=0):
    """Its buyer began a withdrawal of 15 minutes `since` seconds ago."""
    started = int(NOW.timestamp()) - since
    channel = SimpleNamespace(
        config=SimpleNamespace(withdraw_delay=900),
        state=ChannelState(
            balance=5_000_000, claimed=1_000_000, withdrawing=4_000_000, withdrawal_started=started
        ),
        status=ChannelStatus.WITHDRAWING,
        credited=400_000,
        unswept=100_000,
        charged=charged,
        read_at=None if read is None else NOW - timedelta(seconds=read),
    )
    return outlook_of(channel, claimant, 6, NOW)


def test_a_channels_money_is_told_in_full():
    assert outlook(charged=9_000_000).holdings == (
        "It holds 4.00 USDC of the buyer's money, and 1.00 USDC is claimed. "
        "Of that, 0.60 USDC is not credited to the merchant yet. "
        "0.10 USDC has yet to be swept to the treasury. "
        "The seller has charged at least 4.00 USDC more."
    )


@pytest.mark.parametrize(
    ("made", "words", "warned"),
    [
        (outlook(), "from 2030-01-01 12:14:00 UTC can take what is not claimed. Tollway must", ""),
        (outlook(since=901), "before the buyer does", ""),
        (outlook(since=901 + 86_400), "has stopped trying", ""),
        (outlook(charged=1_000_000), "no voucher left", ""),
        (outlook(Claimant.SELLER), "The seller holds the authorizer's key", ""),
        (outlook(Claimant.KEY_DROPPED), "Tollway cannot claim", "has left authorizerKeys"),
        (outlook(Claimant.TREASURY_LOST), "Tollway cannot claim", "leaked"),
        (outlook(Claimant.NOT_WATCHED), "Tollway cannot claim", "not watched"),
        (outlook(read=301), "Tollway must", "may be out of date"),
        (outlook(read=None), "Tollway must", "No puller has read it yet"),
    ],
)
def test_a_withdrawal_says_who_must_claim_and_by_when(made, words, warned):
    assert words in made.withdrawal
    assert [warned in warning for warning in made.warnings] == ([True] if warned else [])
    assert made.is_at_risk == (words != "no voucher left")


def test_a_deposits_commands_and_what_would_refuse_them():
    deposit = SimpleNamespace(
        network=BASE,
        treasury="0xold",
        event_id="0xa:0; rm",
        counterparty="0xBuyer",
        seen_at=NOW,
        charged_in=None,
    )
    named = f"'0xa:0; rm' {HERE}"
    assert commands(choices(deposit)) == [
        f"deposits return {named}",
        f"deposits assign {named} --merchant MERCHANT_ID",
        f"deposits assign {named} --operator",
    ]
    later, here = NOW + timedelta(minutes=15), network("0xOld")
    assert obstacles(Roster(here, [row("0xold")]), deposit, None, later) == []
    deposit.charged_in = "0xc"
    found = obstacles(Roster(here, [LEAKED, row("0xnew", unknown=["0x1"])]), deposit, "stl_1", NOW)
    expected = ("is halted", "leaked", "0xc was charged", "pull of stl_1", "12:15:00 UTC")
    assert all(words in why for words, why in zip(expected, found, strict=True))
