"""Where the replacement of a network's treasuries stands. Pure."""

import re

from tollway.chains.network import Network
from tollway.operations.advice import Advice, run
from tollway.operations.amounts import usdc
from tollway.operations.gas_keys import DEFAULT_OVERLAP_SECONDS
from tollway.operations.rotation.views import KeyView
from tollway.operations.treasury.replacement import why_cannot_replace
from tollway.store.rosters import Roster, Standing, TreasuryRow, listed_as


def treasury_views(roster: Roster, *, held_for_leak: bool) -> list[KeyView]:
    """Returns the current treasury, and then the others from the newest."""
    network = roster.network
    rows = sorted(roster.rows, key=lambda row: (row == roster.current, row.opened_at), reverse=True)
    unopened = [address for address in network.treasury_addresses if not roster.find(address)]
    return [*(_view(roster, row, held_for_leak) for row in rows), *map(_unopened, unopened)]


def _unopened(address: str) -> KeyView:
    return KeyView(
        address=address,
        standing="unopened",
        summary="The settings list it, and it takes no payment yet.",
        is_unfinished=True,
        waits_for="a burner to open its books",
        steps=[Advice("Deploy these settings to the network's burner, and read its log.")],
    )


def _view(roster: Roster, row: TreasuryRow, held_for_leak: bool) -> KeyView:
    network = roster.network
    address = listed_as(network, row.address) or row.address
    if row.is_closed:
        return _closed(network, row, address)
    if row.standing is Standing.LEAKED:
        return _leaked(roster, address, held_for_leak)
    if row.standing is Standing.RETIRING:
        return _retiring(network, row, address)
    if row.standing is Standing.STANDBY:
        return _standby(roster, address)
    return _current(roster, row, address)


def _current(roster: Roster, row: TreasuryRow, address: str) -> KeyView:
    view = KeyView(
        address=address,
        standing=row.standing,
        summary="Sellers are given this address, and it makes every payout and refund.",
    )
    if roster.current is None:
        view.summary = "It is current, but these settings do not list it."
        view.is_unfinished = True
        view.steps = [Advice("Deploy the settings that list it to every service.")]
    elif roster.state == "halted":
        view.summary = "It is current, but halted: it takes no payment, and signs nothing."
        view.is_unfinished = True
        view.steps = [run("See the transactions that the journal lacks.", "treasury", "status")]
    elif roster.state == "checking":
        view.summary = "It is current, but pays nothing until a burner has checked its history."
    elif not any(other.standing is Standing.STANDBY for other in roster.listed):
        begin = "Make a new account, give it gas, list it in otherTreasuries, and deploy."
        view.steps = [Advice(begin)]
    return view


def _standby(roster: Roster, address: str) -> KeyView:
    network = roster.network
    view = KeyView(address=address, standing=Standing.STANDBY, summary="It takes no payment.")
    if not listed_as(network, address):
        view.standing, view.summary = "dropped", "It left the settings without having taken over."
        return view
    view.is_unfinished = True
    if why := why_cannot_replace(roster, address):
        view.summary = f"It cannot take over yet: {why}."
        view.steps = [run("Check its key and its gas, on a burner's host.", "check")]
        return view
    # A leaked treasury has no overlap.
    overlap = DEFAULT_OVERLAP_SECONDS if roster.current else 0
    view.summary = "A burner holds its key and has set it up. It takes no payment yet."
    view.steps = [
        run(
            "To make it current, which cannot be undone: see that every service lists it, take a "
            "backup, and run this.",
            *("treasury", "replace", "--network", network.id),
            *("--to", address, "--overlap-seconds", overlap),
        )
    ]
    return view


def _retiring(network: Network, row: TreasuryRow, address: str) -> KeyView:
    view = KeyView(address=address, standing=row.standing, summary="", is_unfinished=True)
    named = ("--network", network.id, "--address", address)
    if row.unknown:
        view.summary = "It was replaced, and is halted: it takes no payment, and nothing is moved."
        view.steps = [run("See the transactions that the journal lacks.", "treasury", "status")]
    elif row.is_accepted:
        view.summary = "It was replaced. It still takes payments, which move to the current one."
        view.waits_for = f"its overlap to end, at {row.accepted_until:%F %T} UTC"
        view.steps = [
            Advice("Give your sellers the new address before then."),
            run(
                "Only to refuse payments into it from now on:",
                *("treasury", "overlap", *named, "--overlap-seconds", 0),
            ),
        ]
    else:
        view.summary = "It was replaced and takes no payment. It closes once nothing is left."
        view.waits_for = "a burner to look at it again"
        # A burner's note from the overlap stays until it next looks.
        if row.remaining and not row.remaining.startswith("it takes payments"):
            view.waits_for = f"what a burner last found: {_remaining(network, row)}"
        view.steps = [
            Advice("Keep it in the settings, with its key and gas."),
            run("Only to give up what is left, as your loss:", "treasury", "close", *named),
        ]
    return view


def _leaked(roster: Roster, address: str, is_held: bool) -> KeyView:
    here = ("--network", roster.network.id)
    view = KeyView(
        address=address,
        standing=Standing.LEAKED,
        summary="Its key was declared leaked. It takes no payment, and makes no payout.",
        is_unfinished=True,
    )
    if roster.current is None:
        view.waits_for = "a new treasury to take over"
        if not any(row.standing is Standing.STANDBY for row in roster.listed):
            view.steps = [Advice("List a new treasury in otherTreasuries, and deploy.")]
    elif is_held:
        view.waits_for = "the loss to be booked and made good, while payouts are held"
        view.steps = [
            run("See what was taken, and what is missing.", "leak", "report", *here),
            run("Book it as your loss.", "leak", "book", *here),
            run("Once you have made up the shortfall, let payouts go on.", "leak", "resume", *here),
        ]
    else:
        view.steps = [run("Close it.", "treasury", "close", *here, "--address", address)]
    return view


def _closed(network: Network, row: TreasuryRow, address: str) -> KeyView:
    past = "leaked" if row.standing is Standing.LEAKED else "replaced"
    end = f"given up, though {_remaining(network, row)}" if row.is_given_up else "is closed"
    view = KeyView(address=address, standing="closed", summary=f"It was {past}, and {end}.")
    if listed_as(network, address):
        view.is_unfinished = True
        drop = (
            "Make the current one treasury and treasuryKey, move this address to ownAddresses, "
            "and deploy. Then take its gas out."
        )
        if network.reclaim_after_seconds:
            days = f"{network.reclaim_after_seconds / 86_400:.1f}".removesuffix(".0")
            rent = f"Keep it listed for {days} days after its last burn, to get that rent back."
            view.steps = [Advice(rent)]
        view.steps = [*view.steps, Advice(drop)]
    return view


def _remaining(network: Network, row: TreasuryRow) -> str:
    """A burner notes the balance in atomic units."""
    return re.sub(
        r"(?<=^it holds )\d+", lambda m: f"{usdc(int(m[0]), network.decimals)} USDC", row.remaining
    )
