"""What stops one network's payments or payouts, by the gateway's and the signers' rules. Pure."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Final

from tollway.chains.families import family_of
from tollway.chains.network import Network
from tollway.operations.addresses import pay_to_of
from tollway.operations.burns import TERMS_SECONDS
from tollway.operations.health.facts import Facts, is_old
from tollway.operations.health.remedies import Topic
from tollway.operations.health.views import Answer, Concern, GasReport, GasView
from tollway.operations.treasury.availability import why_closed
from tollway.store.progress import Stall
from tollway.store.readings import GasReading, Metric, RoutesReading
from tollway.store.rosters import Standing, same_address

YES, PARTLY, UNKNOWN, NO = Answer.YES, Answer.PARTLY, Answer.UNKNOWN, Answer.NO

# As in the alerts.
LOW_GAS_SECONDS: Final = 86_400
MAX_BEHIND_SECONDS: Final = 3600

# A node that lags can refuse a payout once or twice.
MAX_REFUSED_SECONDS: Final = 30
MAX_NAMED_ACCOUNTS: Final = 3

_STALLS: Final = {
    Stall.GUARD: (Topic.GUARD, YES, "The guard on {} cannot read the treasury's history"),
    Stall.GAS: (Topic.GAS, NO, "Payouts from {} are refused for want of gas"),
    Stall.PAYOUTS: (Topic.STALLED, NO, "No payout from {} lands"),
}


def controls(facts: Facts, network: Network) -> Iterator[Concern]:
    about, name = partial(Concern, network=network.id), network.name
    for bar in facts.pauses:
        if bar.subject == network.id:
            yield about(
                topic=Topic.PAUSE,
                message=f"{name} is paused, for payments from it and to its merchants",
                detail=f"{bar.sender}: {bar.reason}".removesuffix(": "),
                takes_payments=NO,
                lasted_seconds=(facts.now - bar.since).total_seconds(),
            )
    for hold in facts.network_holds:
        if hold.subject == network.id:
            yield about(
                topic=Topic.HOLD,
                message=f"{name} is held, so no payout or refund is signed from it or to it",
                detail=f"{hold.sender}: {hold.reason}".removesuffix(": "),
                pays_out=NO,
                lasted_seconds=(facts.now - hold.since).total_seconds(),
            )


def treasury(facts: Facts, network: Network) -> Iterator[Concern]:
    id, name, about = network.id, network.name, partial(Concern, network=network.id)
    roster, report = facts.rosters[id], facts.progress.get(id)
    closed = why_closed(
        id, facts.current.get(id), report, facts.settings.health.close_after_seconds
    )
    cannot_sign = roster.why_cannot_sign(roster.current, pays_debt=True)
    effects = partial(
        about, takes_payments=NO if closed else YES, pays_out=NO if cannot_sign else YES
    )
    if not roster.rows:
        yield effects(topic=Topic.SERVICE, message=f"No burner has opened the {name} treasury yet")
        return
    if leaked := [row.address for row in roster.being_emptied if row.standing is Standing.LEAKED]:
        message = f"The key of a treasury on {name} has leaked, and it is not closed yet"
        yield about(topic=Topic.LEAK, message=message, detail=", ".join(leaked), risks_money=True)
    if roster.current is None:
        message = f"{name} has no current treasury"
        takes = YES if pay_to_of(roster) and not closed else NO
        yield effects(topic=Topic.REPLACE, message=message, takes_payments=takes)
    elif roster.halts:
        message = f"The {name} treasury is halted: it signed what the journal does not know"
        yield effects(topic=Topic.HALTED, message=message, detail=roster.halts[0], risks_money=True)
    else:
        if closed:
            message = f"The {name} treasury has closed to payments, since it has long not paid out"
            yield effects(topic=Topic.CLOSED, message=message, detail=closed.detail, pays_out=YES)
        if cannot_sign:
            yield effects(
                topic=Topic.CHECKING,
                message=f"The {name} treasury checks its history after a restart of the database",
                detail=(report.obstacle or None) if report else None,
                takes_payments=YES,
                lasted_seconds=report.checking_seconds if report else None,
            )
        if any(row.unknown for row in roster.listed):
            message = f"A replaced treasury on {name} is halted"
            yield about(topic=Topic.HALTED, message=message, risks_money=True)


def stalls(facts: Facts, network: Network) -> Iterator[Concern]:
    name, about = network.name, partial(Concern, network=network.id)
    # Without a burner its report stands still, and that it is missing says all.
    if (report := facts.progress.get(network.id)) is None or not facts.serving(
        "burner", network.id
    ):
        return
    closed_by = report.stall_beyond(facts.settings.health.close_after_seconds)
    for stall, (topic, pays_out, words) in _STALLS.items():
        if stall in report.lasting or stall is closed_by:
            yield about(
                topic=topic,
                message=words.format(name),
                detail=report.obstacle or None,
                pays_out=pays_out,
                lasted_seconds=report.stalls[stall],
            )
    # A refusal needs no wait for finality to be believed, unless a payout has been signed too.
    is_refused = report.refused_seconds > MAX_REFUSED_SECONDS and not report.payouts_seconds
    if is_refused and Stall.PAYOUTS not in (*report.lasting, closed_by):
        yield about(
            topic=Topic.STALLED,
            message=f"Payouts from {name} are refused",
            detail="The treasury is short, fees are above your ceiling, or a key is missing.",
            pays_out=NO,
            lasted_seconds=report.refused_seconds,
        )
    if report.behind_seconds > MAX_BEHIND_SECONDS and Stall.GUARD not in report.lasting:
        message = f"The guard on {name} is behind the treasury's history"
        yield about(topic=Topic.GUARD, message=message, lasted_seconds=report.behind_seconds)


def gas_report(facts: Facts, network: Network) -> GasReport | None:
    if (found := facts.latest(GasReading, network.id)) is None:
        return None
    return GasReport(
        age_seconds=found.age_seconds,
        is_old=is_old(found.age_seconds, facts.settings.health.probe_seconds),
        decimals=family_of(network.id).gas_decimals,
        accounts=[
            GasView(
                address=each.address,
                is_treasury=each.is_treasury,
                balance=str(each.balance),
                is_empty=each.balance < each.least,
                lasts_seconds=each.balance / rate if (rate := each.spent_per_second) > 0 else None,
            )
            for each in found.reading.accounts
        ],
    )


def gas(facts: Facts, network: Network, report: GasReport | None) -> Iterator[Concern]:
    name, family = network.name, family_of(network.id)
    about = partial(Concern, topic=Topic.GAS, network=network.id)
    if report is None or report.is_old:
        yield about(
            topic=Topic.UNMEASURED,
            message=f"The gas on {name} has not {'lately ' if report else ''}been read",
            takes_payments=UNKNOWN,
            pays_out=UNKNOWN,
            lasted_seconds=report.age_seconds if report else None,
        )
        return
    keys = [each for each in report.accounts if not each.is_treasury]
    in_use = [each for each in keys if not _is_retired(facts, network, each.address)] or keys
    empty = [each for each in report.accounts if each.is_empty]
    if in_use and all(each in empty for each in in_use):
        pays_out = NO if not family.treasury_pays_gas else PARTLY if facts.bridges else YES
        yield about(
            message=f"No gas key on {name} has enough gas",
            detail=_addresses(in_use),
            takes_payments=NO,
            pays_out=pays_out,
        )
        empty = [each for each in empty if each not in in_use]
    if own := [each for each in empty if facts.rosters[network.id].is_current(each.address)]:
        message = f"The {name} treasury has too little gas"
        yield about(message=message, detail=_addresses(own), pays_out=NO)
    if others := [each for each in empty if each not in own]:
        is_named = family.buyer_names_gas_key and any(each in keys for each in others)
        yield about(
            message=f"Not every account on {name} has enough gas",
            detail=_addresses(others),
            takes_payments=PARTLY if is_named else YES,
        )
    funded = (each for each in report.accounts if not each.is_empty)
    if low := [each for each in funded if 0 < (each.lasts_seconds or 0) < LOW_GAS_SECONDS]:
        yield about(message=f"Gas on {name} will run out within a day", detail=_addresses(low))


def _addresses(accounts: Sequence[GasView]) -> str:
    named = ", ".join(each.address for each in accounts[:MAX_NAMED_ACCOUNTS])
    return f"{named}, and others" if accounts[MAX_NAMED_ACCOUNTS:] else named


def _is_retired(facts: Facts, network: Network, address: str) -> bool:
    retired = (each for id, each in facts.retirements if id == network.id)
    return any(same_address(network.id, address, each) for each in retired)


def block_age(facts: Facts, network: Network) -> float | None:
    """The least that any process has found: each looks once a minute."""
    lags = (each.reading.lags.get(network.id) for each in facts.processes)
    return min((lag for lag in lags if lag is not None), default=None)


def chain(facts: Facts, network: Network) -> Iterator[Concern]:
    id, name, about = network.id, network.name, partial(Concern, network=network.id)
    if (age := block_age(facts, network) or 0) > network.stale_head_seconds:
        message = f"The nodes of {name} are behind, or its chain has stopped"
        yield about(
            topic=Topic.NODE_LAGS,
            message=message,
            takes_payments=NO,
            pays_out=NO,
            lasted_seconds=age,
        )
    # A standard transfer waits for finality, so this setting knows how long that may take.
    if (waited := facts.finality_waits.get(id, 0)) > network.attestation_overdue_seconds:
        message = f"Finality on {name} has stalled"
        yield about(topic=Topic.NODE_LAGS, message=message, pays_out=NO, lasted_seconds=waited)
    if facts.obstacles.in_doubt.get(id):
        message = f"No node of {name} shows how a transaction ended, so its money waits"
        yield about(topic=Topic.DOUBT, message=message)
    refusals = [each.refusals[id] for each in facts.serving("gateway", id) if id in each.refusals]
    for code, detail in {each.code: each.detail for each in refusals}.items():
        message = f"Payments on {name} were lately refused as {code}"
        yield about(topic=Topic.REFUSED, message=message, detail=detail, takes_payments=PARTLY)


def circle(facts: Facts, network: Network) -> Iterator[Concern]:
    name, about = network.name, partial(Concern, topic=Topic.ROUTE, network=network.id)
    if not facts.bridges:
        return
    found = facts.latest(RoutesReading, network.id)
    if found is None or is_old(found.age_seconds, TERMS_SECONDS):
        message = f"Circle's controls on {name} have not {'lately ' if found else ''}been read"
        yield about(
            topic=Topic.UNMEASURED, message=message, takes_payments=UNKNOWN, pays_out=UNKNOWN
        )
        return
    closed, names = found.reading.closed, facts.settings.networks
    for detail in dict.fromkeys(each.detail for each in closed.values()):
        if found.reading.is_token_barred:
            message, answer = f"Circle bars the {name} treasury from moving USDC", NO
        else:
            ends = (names[id].name for id in names if id in closed and closed[id].detail == detail)
            message, answer = f"CCTP takes no burn from {name} to {', '.join(ends)}", PARTLY
        yield about(message=message, detail=detail, takes_payments=answer, pays_out=answer)


def signers(facts: Facts, network: Network) -> Iterator[Concern]:
    samples = facts.samples(Metric.SIGNER_FAILING)
    failing = [
        s.labels.get("address", "") for s in samples if s.labels.get("network") == network.id
    ]
    if not failing:
        return
    has_no_gas_key = "gasKeys" in failing or all(
        any(same_address(network.id, key, each) for each in failing)
        for key in network.gas_addresses
    )
    yield Concern(
        topic=Topic.SIGNER,
        network=network.id,
        message=f"A signer of {network.name} does not sign",
        detail=", ".join(failing),
        takes_payments=NO if has_no_gas_key else YES,
        pays_out=NO if any(map(facts.rosters[network.id].is_current, failing)) else YES,
    )
