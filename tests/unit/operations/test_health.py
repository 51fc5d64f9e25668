"""The verdicts. tests/stack/health holds them against what a running gateway answers."""

import re
import shlex
from datetime import timedelta
from functools import partial
from importlib import import_module

import msgspec
import pytest
import yaml
from msgspec.structs import replace
from prometheus_client import REGISTRY

from tests.store.rows import NOW
from tests.support.paths import ROOT
from tests.unit.test_docs import anchors
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.families import known_networks
from tollway.chains.rpc.condition import NodeCondition
from tollway.cli.main import parser
from tollway.cli.run import SERVICES
from tollway.config.health import Health
from tollway.config.settings import Settings
from tollway.operations.audit.report import MEANINGS, Books, Difference, DifferenceKind, Report
from tollway.operations.health.facts import Facts
from tollway.operations.health.installation import THRESHOLDS
from tollway.operations.health.remedies import Topic, remedies
from tollway.operations.health.verdict import judge
from tollway.store.controls import Bar
from tollway.store.gas_keys import Retirement
from tollway.store.gauges import Obstacles
from tollway.store.holds import Hold
from tollway.store.progress import Progress
from tollway.store.readings import (
    Aged,
    GasAccount,
    GasReading,
    IrisReading,
    Metric,
    Obstacle,
    ProcessReading,
    RoutesReading,
    Sample,
)
from tollway.store.rosters import Roster, Standing, TreasuryRow

HERE, THERE = "eip155:84532", "eip155:421614"


def network(id, name):
    own = {"id": id, "name": name, "rpcUrls": ["http://127.0.0.1:9"], "family": "evm"}
    keys = {"treasury": f"treasury-{name}", "gasAddresses": ["a", "b"]}
    return msgspec.convert(known_networks()[id] | own | keys, EvmNetwork)


NETWORKS = {HERE: network(HERE, "Here"), THERE: network(THERE, "There")}
NETWORK = NETWORKS[HERE]
SETTINGS = Settings(
    database=None, nats=None, networks=NETWORKS, health=Health(close_after_seconds=3600)
)
ALERTS = {
    rule["alert"]: rule["expr"]
    for group in yaml.safe_load((ROOT / "helm/tollway/files/alerts.yaml").read_text())["groups"]
    for rule in group["rules"]
}
COUNTED = [Sample(Metric.READ_AT, {"source": source}, 1000) for source in ("database", "queues")]
REFUSED, WHO = Obstacle("code", "why"), {"reason": "", "sender": "cli:a", "since": NOW}


def node(trouble="", last=1, first=500, number=0):
    met = {"asked_seconds_ago": last, "same_for_seconds": first}
    return NodeCondition(number=number, provider="p", trouble=trouble, batch_size=100, **met)


def process(component, age=1, **changes):
    own = {"host": "pod", "networks": list(NETWORKS), "time": 1000, "nodes": {HERE: [node()]}}
    own |= {"samples": COUNTED} if component == "recorder" else {}
    return {component: (age, ProcessReading(component=component, **own | changes))}


def gas(treasury=10**6, keys=(10**6, 10**6), age=1, rate=1):
    account = partial(GasAccount, least=100)
    accounts = [account(address=NETWORK.treasury, is_treasury=True, balance=treasury)]
    accounts += [
        account(address=address, is_treasury=False, balance=balance, spent_per_second=rate)
        for address, balance in zip("ab", keys, strict=True)
    ]
    return {f"gas {HERE}": (age, GasReading(accounts=accounts))}


def routes(age=1, **changes):
    return {f"routes {HERE}": (age, RoutesReading(**changes))}


def sample(metric, value=1, **labels):
    return process("recorder", samples=[*COUNTED, Sample(metric, labels, value)])


def stalled(**seconds):
    calm = {name: 0 for name in Progress.__struct_fields__ if name.endswith("_seconds")}
    return {"progress": {HERE: Progress(network=HERE, obstacle="", **calm | seconds)}}


def treasury_row(id, **changes):
    cursors = {"opening_cursor": "", "signings_cursor": "", "cleared_epoch": "1", "epoch": "1"}
    row = {"network": id, "address": NETWORKS[id].treasury, "opened_at": NOW, "unknown": []}
    return TreasuryRow(opening_balance=0, **row | cursors | changes)


def treasury(**changes):
    rows = {HERE: treasury_row(HERE, **changes), THERE: treasury_row(THERE)}
    return {"rosters": {id: Roster(NETWORKS[id], [rows[id]]) for id in rows}, "current": rows}


def audit(age=60, **changes):
    agreed = {"ok": True, "differences": [], "counts": {}, "pending": 0, "networks": {}}
    return {"audit": Report(finished_at=NOW - timedelta(seconds=age), **agreed | changes)}


def head_age(seconds):
    networks = NETWORKS | {HERE: replace(NETWORK, max_head_age_seconds=seconds)}
    return {"settings": replace(SETTINGS, networks=networks)}


def obstacles(**changes):
    return {
        "obstacles": Obstacles(**{"halted": [], "parked": 0, "iris_paused_seconds": 0} | changes)
    }


def report(changes):
    """That of a sound installation, but for these facts, and readings by name. None drops one."""
    given = {name: reading for service in SERVICES for name, reading in process(service).items()}
    given |= gas() | routes() | {"iris ": (1, IrisReading())} | treasury() | audit() | obstacles()
    given |= {f"gas {THERE}": (1, GasReading(accounts=[])), f"routes {THERE}": (1, RoutesReading())}
    given |= {"settings": SETTINGS} | changes
    facts = {name: given.pop(name) for name in Facts.__struct_fields__ if name in given}
    readings = [Aged(name.split(" ")[-1], *each) for name, each in given.items() if each]
    return judge(Facts(now=NOW, readings=readings, **facts))


def failing(*names, **when):
    nodes = {HERE: [node("it is down", **{"first": 10} | when)]}
    return {name: process(name, nodes=nodes)[name] for name in names}


def away(lack, *names):
    return {name: process(name, unready=Obstacle(lack, "why"))[name] for name in names}


LONG_AGO = {HERE: [node(last=50)]}
IDLE = {name: process(name, nodes=LONG_AGO)[name] for name in SERVICES}
# Each has its changes, the two answers for the network, and the topics of all concerns.
CASES = {
    "sound": ({}, "yes yes", ""),
    "halted": (treasury(unknown=["0x1"]), "no no", "halted"),
    "restarted database": (treasury(epoch="2"), "yes no", "checking"),
    "leaked": (treasury(standing=Standing.LEAKED), "no no", "leak replace"),
    "unopened": (
        {"rosters": treasury()["rosters"] | {HERE: Roster(NETWORKS[HERE])}}
        | {"current": {THERE: treasury_row(THERE)}},
        "no no",
        "service",
    ),
    "paused": ({"pauses": [Bar(kind="network", subject=HERE, **WHO)]}, "no yes", "pause pauses"),
    "merchant paused": (
        {"pauses": [Bar(kind="merchant", subject="m", **WHO)]},
        "yes yes",
        "pauses",
    ),
    "held": (
        {"network_holds": [Hold(kind="network", subject=HERE, cause="operator", **WHO)]},
        "yes no",
        "hold",
    ),
    "a payout waits for finality": (stalled(payouts_seconds=900), "yes yes", ""),
    "payouts do not land": (stalled(payouts_seconds=3000), "yes no", "stalled"),
    "a payout is refused for a moment": (stalled(refused_seconds=15), "yes yes", ""),
    "payouts are refused": (stalled(refused_seconds=45), "yes no", "stalled"),
    "and have long been": (stalled(refused_seconds=3000), "yes no", "stalled"),
    "but one is signed now": (stalled(refused_seconds=45, payouts_seconds=15), "yes yes", ""),
    "stalled for too long": (stalled(payouts_seconds=4000), "no no", "closed stalled"),
    "guard is stuck": (stalled(guard_seconds=700), "yes yes", "guard"),
    "guard is behind": (stalled(behind_seconds=4000), "yes yes", "guard"),
    "no burner": ({"burner": None}, "yes no", "service"),
    "silent burner": (process("burner", age=51), "yes no", "service"),
    "burner elsewhere": (process("burner", networks=[THERE]), "yes no", "service"),
    "read-only database": ({"takes_writes": False, "burner": None}, "no no", "database"),
    "no puller": ({"puller": None}, "no yes", "service"),
    "no minter": ({"minter": None}, "yes partly", "service"),
    "admin gateway alone": ({"gateway": None} | process("admin"), "no yes", "service"),
    "NATS is away": (away("nats", *SERVICES), "no no", "nats"),
    "but for one replica": (
        away("nats", "puller") | {"second": process("puller")["puller"]},
        "yes yes",
        "nats",
    ),
    "for this network's burner": (
        process("burner", networks=[HERE], unready=Obstacle("nats", ""))
        | {"second": process("burner", networks=[THERE])["burner"]},
        "yes no",
        "nats",
    ),
    "one gateway is on the wrong chain": (
        {"second": process("gateway", faults={HERE: Obstacle("wrong", "")})["gateway"]},
        "partly yes",
        "wrong_node",
    ),
    "no answer since its start": (
        process("burner", faults={HERE: Obstacle("down", "")}),
        "yes no",
        "node_down",
    ),
    "an unready service": (away("service", "burner"), "yes yes", "service"),
    "fast clock": (process("gateway", clock_error_seconds=180), "yes yes", "clock"),
    "wrong chain": (
        process("puller", faults={HERE: Obstacle("wrong", "")}),
        "no yes",
        "wrong_node",
    ),
    "a node is down": (failing(*SERVICES), "no no", "node_down"),
    "as only the burner has seen": (IDLE | failing("burner"), "no no", "node_down"),
    "only for the burner": (failing("burner"), "yes no", "node_down"),
    "which says nothing of idle ones": (
        IDLE | process("gateway") | failing("burner"),
        "yes no",
        "node_down",
    ),
    "for a moment": (IDLE | failing("burner", first=1.1), "yes yes", ""),
    "it is back, as only the burner has seen": (
        failing(*SERVICES, last=30, first=90) | process("burner", nodes={HERE: [node(first=5)]}),
        "yes yes",
        "",
    ),
    "a spare answers": (
        process("burner", nodes={HERE: [node("down", first=10), node(number=1)]}),
        "yes yes",
        "node_down",
    ),
    "no new blocks": (process("gateway", lags={HERE: 500}), "no no", "node_lags"),
    "blocks on demand": (process("gateway", lags={HERE: 500}) | head_age(3600), "yes yes", ""),
    "a strict limit": (process("gateway", lags={HERE: 40}) | head_age(30), "no no", "node_lags"),
    "slow finality": ({"finality_waits": {HERE: 1200}}, "yes yes", ""),
    "stalled finality": ({"finality_waits": {HERE: 4000}}, "yes no", "node_lags"),
    "empty treasury": (gas(treasury=0), "yes no", "gas"),
    "one empty gas key": (gas(keys=(0, 10**6)), "yes yes", "gas"),
    "all empty": (gas(keys=(0, 0)), "no partly", "gas"),
    "all down to dust": (gas(keys=(99, 1), rate=0), "no partly", "gas"),
    "just enough": (gas(treasury=100, keys=(100, 100), rate=0), "yes yes", ""),
    "all but a retired one": (
        gas(keys=(0, 10**6)) | {"retirements": {(HERE, "b"): Retirement(NOW, 60)}},
        "no partly",
        "gas",
    ),
    "gas for an hour": (gas(keys=(3600, 10**6)), "yes yes", "gas"),
    "old gas": (gas(age=200), "unknown unknown", "unmeasured"),
    "no gas reading": ({f"gas {HERE}": None}, "unknown unknown", "unmeasured"),
    "old routes": (routes(age=100), "unknown unknown", "unmeasured"),
    "CCTP is paused": (routes(closed={THERE: REFUSED}), "partly partly", "route"),
    "USDC is paused": (routes(closed={THERE: REFUSED}, is_token_barred=True), "no no", "route"),
    "refusals": (process("gateway", refusals={HERE: REFUSED}), "partly yes", "refused"),
    "Iris is down": ({"iris ": (1, IrisReading(trouble="503"))}, "yes partly", "iris"),
    "Iris's penalty": (obstacles(iris_paused_seconds=9), "yes partly", "iris"),
    "Iris unasked": ({"iris ": (200, IrisReading())}, "yes unknown", "unmeasured"),
    "treasury's signer": (
        sample(Metric.SIGNER_FAILING, network=HERE, address=NETWORK.treasury),
        "yes no",
        "signer",
    ),
    "one gas signer": (
        sample(Metric.SIGNER_FAILING, network=HERE, address="a"),
        "yes yes",
        "signer",
    ),
    "stuck": (sample(Metric.FAILED_SAGAS, network=HERE, code="BURN_PENDING"), "yes yes", "failed"),
    "a failed pull": (sample(Metric.FAILED_SAGAS, network=HERE, code="PULL_FAILED"), "yes yes", ""),
    "old gauges": (process("recorder", time=2000), "yes yes", "unmeasured unmeasured"),
    "no audit": ({"audit": None}, "yes yes", "unmeasured"),
    "late audit": (audit(age=5000), "yes yes", "unmeasured"),
    "audit differs": (audit(ok=False, counts={HERE: 2}), "yes yes", "audit"),
    "waiting": (obstacles(parked=1, wallet_changes=2), "yes yes", "parked wallet_changes"),
}


@pytest.mark.parametrize(("changes", "answers", "topics"), CASES.values(), ids=CASES)
def test_each_fault_has_its_verdict(changes, answers, topics):
    found = report(changes)
    here = found.networks[0]
    assert f"{here.takes_payments} {here.pays_out}" == answers
    assert " ".join(sorted(concern.topic for concern in found.concerns)) == topics
    assert (found.condition == "healthy") == (not topics)
    # The first page has no number that does not lead to its list.
    assert not any(re.search(r"\d", concern.message) for concern in found.concerns)


def test_the_summary_names_what_has_stopped_and_other_networks_go_on():
    halted = report(treasury(unknown=["0x1"]) | obstacles(parked=1))
    assert halted.summary == "No payments are taken or paid out on Here. Direct payments go on."
    assert [concern.topic for concern in halted.concerns] == ["halted", "parked"]
    assert (halted.networks[1].takes_payments, halted.networks[1].pays_out) == ("yes", "yes")
    assert report({"burner": None}).summary == "Nothing is paid out on any network."


@pytest.mark.parametrize(
    ("kind", "topics"),
    [("outflow_unexplained", ["audit", "service"]), ("chain_unreadable", ["service", "audit"])],
)
def test_an_audit_that_may_show_a_theft_comes_first(kind, topics):
    differed = audit(ok=False, counts={HERE: 1}, differences=[Difference(kind, HERE, "", "")])
    assert [concern.topic for concern in report(differed | {"puller": None}).concerns] == topics


def test_a_service_that_has_asked_only_once_in_an_outage_is_not_said_to_be_answered():
    [concern] = report(IDLE | failing("burner") | failing("gateway", first=1)).concerns
    assert concern.message == "No node of Here answers"


def test_money_that_has_left_and_is_not_booked_is_no_shortfall():
    totals = {"held": "90", "unbooked": "-80", "balance": "10", "unswept": "15"}
    books = Books(decimals=6, came={}, went={"owed": "100"}, **totals)
    assert report(audit(networks={HERE: books})).networks[0].cover.spare == "5"


def test_thresholds_are_those_of_the_alerts_and_name_real_gauges():
    for service in SERVICES:
        import_module(f"tollway.{service.replace('-', '_')}.service")
    assert {f"tollway_{name}" for name in Metric} <= {each.name for each in REGISTRY.collect()}
    for metric, threshold in THRESHOLDS.items():
        rule = rf"\(tollway_{metric}(\{{.*\}})?\) > {threshold.above}$"
        assert any(re.search(rule, ALERTS[a]) for a in remedies()[threshold.topic].alerts), metric


def test_the_steps_fit_the_alerts_the_manual_and_the_commands(capsys):
    assert set(remedies()) == set(Topic)
    assert set(MEANINGS) == set(DifferenceKind)
    # These are rates or trends, which only Prometheus can tell.
    rates = {"PullsFailing", "PullsTimingOut", "GatewayErrors", "ScreeningListShrank"}
    named = {alert for remedy in remedies().values() for alert in remedy.alerts}
    assert named == ALERTS.keys() - {f"Tollway{name}" for name in rates}
    commands = parser()
    for remedy in remedies().values():
        page, _, anchor = remedy.manual.partition("#")
        assert anchor in {"", *anchors(ROOT / "docs" / page)}, remedy.manual
        for command in re.findall(r"`tollway ([^`]+)`", " ".join(remedy.steps)):
            with pytest.raises(SystemExit, match="0"):
                commands.parse_args([*shlex.split(command), "--help"])
            usage = capsys.readouterr().out
            assert all(flag in usage for flag in re.findall(r"--[\w-]+", command)), command
