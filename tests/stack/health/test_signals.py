"""For each way to stop payouts: which alert, check, probe and refusal names it.

Each row stages its fault on the running stack. docs/runbook.md has the same table for operators.
"""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import pytest

from tests.stack.health.pods import accepted, pod, refusal, skewed, verified
from tests.stack.health.prometheus import Prometheus
from tests.stack.safeguards.acts import evm_paused
from tests.support import evm_rules
from tests.support.books import HELD
from tests.support.paths import ROOT
from tests.support.processes import frozen, stopped
from tests.support.rpc_proxy import answering, error, result
from tests.support.world import ARBITRUM, BASE, until
from tollway.cli.check import examine
from tollway.config.load import load_settings
from tollway.devnet import files
from tollway.devnet.evm.genesis import new_key

ROWS = {}


@dataclass
class Row:
    stage: object
    # Each is an alert's name and some of its labels' values.
    alerts: tuple
    # Words in a finding of `tollway check`, in the gateway's /readyz, and in its refusal.
    check: str = ""
    readyz: str = ""
    refusal: str = ""
    # A topic in /health, and then Base's answers: whether it takes payments, and pays out.
    health: str = ""


def row(*alerts, **words):
    def add(stage):
        ROWS[stage.__name__] = Row(asynccontextmanager(stage), alerts, **words)

    return add


@asynccontextmanager
async def payout_due(world, obstacle, to=BASE):
    """A payout that starts behind the obstacle, and is paid in full once that is gone."""
    seller = await world.seller(to, **HELD)
    payment = await accepted(await world.sign(seller, BASE))
    await payment.accrues()
    async with obstacle:
        await seller.pay_now()
        yield
        assert await seller.balance() == 0
    await payment.reaches("settled")
    assert await seller.balance() == await payment.quote()


@asynccontextmanager
async def gas_of(chain, address, wei):
    before = await chain.rpc.call("eth_getBalance", [address, "latest"])
    await chain.rpc.call("anvil_setBalance", [address, hex(wei)])
    try:
        yield
    finally:
        await chain.rpc.call("anvil_setBalance", [address, before])


def treasury_gas(world, wei):
    return gas_of(world.chains[BASE], world.chains[BASE].genesis.treasury, wei)


@asynccontextmanager
async def node_rule(world, rule):
    with world.proxies[BASE].using(rule):
        yield


@row(("TollwayTreasuryHalted", BASE), check="halted", refusal="is halted", health="halted no no")
async def halted_treasury(world, _):
    await world.sql("INSERT INTO halts (network, tx_hash) VALUES ($1, 'unknown')", BASE)
    yield
    await world.sql("DELETE FROM halts")


@row(
    ("TollwayGuardStuck", BASE),
    ("TollwayTreasuryChecking", BASE),
    ("TollwayTreasuryClosed", BASE, "guard"),
    check="logs are not in your plan",
    refusal="its guard has not been able to read",
    health="checking no no",
)
async def node_refuses_logs_after_a_restart(world, _):
    async with node_rule(world, answering("eth_getLogs", error("logs are not in your plan"))):
        # A table that is written anew changes the database's epoch, as a restore does.
        await world.sql("VACUUM FULL attempts")
        yield
        direct = await world.seller(BASE)
        assert not await refusal(await world.sign(direct, BASE, pay_to=direct.wallet))
        await verified(await world.sign(await world.seller(ARBITRUM), ARBITRUM))


@row(
    ("TollwayServiceMissing", "burner", BASE),
    ("TollwayGuardStuck", BASE),
    check="no burner has run",
    refusal="no burner has run",
    health="service no no",
)
async def burner_hangs(world, _):
    with frozen(world, "burner"):
        yield


@row(("TollwayServiceMissing", "minter", ARBITRUM), check="gasKeys", health="service yes partly")
async def minter_has_the_wrong_key(world, _):
    file = world.stack.config["networks"][ARBITRUM]["gasKeys"].rpartition("/")[2]
    async with stopped(world, "minter-0"):
        files.secret(world.stack.dir, file, new_key())
        async with pod(world, "minter") as minter:
            assert (await minter.end())[0] == 2
        yield
        files.secret(world.stack.dir, file, "\n".join(world.chains[ARBITRUM].genesis.gas_keys))


@row(
    ("TollwayGasEmpty", BASE, "treasury"),
    ("TollwayPayoutsStalled", BASE, "gas"),
    check="cannot pay for gas",
    refusal="too little gas",
    health="gas no no",
)
async def no_gas(world, _):
    async with payout_due(world, treasury_gas(world, 0)):
        yield


@row(refusal="out_of_gas_funds", health="gas no")
async def gas_keys_down_to_dust(world, _):
    chain = world.chains[BASE]
    async with AsyncExitStack() as drained:
        for address in chain.network.gas_addresses:
            await drained.enter_async_context(gas_of(chain, address, 1000))
        yield


@row(("TollwayGasLow", BASE), health="gas yes yes")
async def gas_for_half_a_day(world, _):
    query = "SELECT sum(cost) FROM gas_ledger WHERE network = $1 AND payer = $2"

    async def spent():
        return (await world.sql(query, BASE, world.chains[BASE].genesis.treasury))[0][0]

    if not await spent():
        await accepted(await world.sign(await world.seller(BASE), BASE))
    async with treasury_gas(world, 12 * int(await until(spent))):
        yield


@row(
    ("TollwayPayoutsStalled", BASE, "payouts"),
    refusal="none of its payouts has landed",
    health="stalled no no",
)
async def fees_above_the_ceiling(world, _):
    async def dear(call, forward):
        reply = await forward(call)
        if call["method"].startswith("eth_getBlockBy") and reply.get("result"):
            reply["result"]["baseFeePerGas"] = hex(10**15)
        return reply

    async with payout_due(world, node_rule(world, dear)):
        yield


@row(("TollwaySagasFailed", BASE, "TRANSFER_PENDING"), refusal="contract_paused", health="refused")
async def usdc_paused(world, _):
    chain = world.chains[BASE]
    async with payout_due(world, evm_paused(chain, chain.network.usdc)):
        yield


@row(("TollwayRouteClosed", BASE, ARBITRUM), check="paused", health="route")
async def cctp_paused(world, _):
    chain = world.chains[BASE]
    async with payout_due(world, evm_paused(chain, chain.network.message_transmitter), ARBITRUM):
        yield


@row(
    ("TollwayNetworkPaused", BASE),
    check="paused it",
    refusal="network_paused",
    health="pause no",
)
async def operators_pause(world, _):
    assert (await world.admin("POST", f"/networks/{BASE}/pause"))[0] == 200
    yield
    await world.admin("POST", f"/networks/{BASE}/resume")


@row(("TollwayIrisUnreachable",), check="Iris answered 503", health="iris")
async def iris_down_while_idle(world, _):
    await world.stack.steer_iris(outageStatus=503)
    yield
    await world.stack.steer_iris(outageStatus=None)


@row(health="iris yes partly")
async def iris_refuses_the_probe_for_its_rate(world, _):
    await world.stack.steer_iris(outageStatus=429)
    yield
    # Between two penalties it has still not answered.
    query = "SELECT FROM readings WHERE kind = 'iris' AND (body::json->>'is_throttled')::bool"
    await until(lambda: world.sql(query), "a reading of the refusal")
    await world.stack.steer_iris(outageStatus=None)


@row(
    ("TollwayNodesFailing", BASE),
    ("TollwayGuardStuck", BASE),
    check="rpcUrls[0]: no node",
    health="node_down no no",
)
async def node_down(world, _):
    world.proxies[BASE].down = True
    yield


@row(("TollwayNodeLagging", BASE))
async def node_stands_still(world, _):
    height = int(await world.chains[BASE].rpc.call("eth_blockNumber"), 16)
    async with node_rule(world, evm_rules.stuck_at(height)):
        yield


@row(("TollwayNodeRefusing", BASE, "quota"), check="capacity limit", health="node_down no no")
async def quota_spent(world, _):
    async def spent(call, forward):
        return error("Monthly capacity limit exceeded.", 429)

    async with node_rule(world, spent):
        yield


@row(("TollwayNetworkUnusable", BASE, "wrong"), check="serves chain 1,", health="wrong_node")
async def node_of_another_chain(world, prometheus):
    async with (
        node_rule(world, answering("eth_chainId", result("0x1"))),
        pod(world, "puller") as puller,
    ):
        prometheus.pods[puller.name] = puller.ops
        yield


@row(("TollwayClockSkewed", "database"), ("TollwayClockSkewed", "chains"), health="clock")
async def fast_clock(world, prometheus):
    async with pod(world, "gateway", skew_seconds=180) as gateway:
        prometheus.pods[gateway.name] = gateway.ops
        await gateway.says("ready")
        yield
        payment = await verified(await world.sign(await world.seller(BASE), BASE, timeout=120))
        await verified(gateway.serving(payment), "unready: this facilitator's clock is 1")
    command = skewed(world.stack.command("check", "--network", BASE), 180)
    check = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    said = (await check.communicate())[0].decode()
    assert (check.returncode, "s fast by the chains" in said) == (1, True), said


@row(("TollwayDatabaseUnwritable",), check="read-only", readyz="read-only")
async def database_read_only(world, _):
    async def read_only(value):
        await world.sql(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        await world.sql("SELECT pg_reload_conf()")

    await read_only("on")
    try:
        yield
    finally:
        await read_only("off")


@row(("TollwayNatsAway",), readyz="NATS is away", health="nats no no")
async def nats_away(world, _):
    async with stopped(world, "nats"):
        yield


async def health_shows(world, expected):
    """Waits for /health to have this topic, and for Base to have these answers, if any."""
    topic, _, answers = expected.partition(" ")
    seen = []

    async def has_come():
        _, report = await world.admin("GET", "/health")
        [base] = [each for each in report["networks"] if each["network"] == BASE]
        seen[:] = [f"{base['takesPayments']} {base['paysOut']}", report["concerns"]]
        topics = {each["topic"] for each in report["concerns"]} | {report["condition"]}
        return topic in topics and seen[0].startswith(answers)

    await until(has_come, lambda: f"{expected} in {seen}")


async def test_a_sound_stack_fires_no_alert(watched):
    prometheus, firing = Prometheus(watched), []

    async def is_quiet():
        firing[:] = await prometheus.firing()
        return not firing

    await until(is_quiet, lambda: f"quiet; {firing} fire")
    await health_shows(watched, "healthy yes yes")


@pytest.mark.parametrize("name", ROWS)
async def test_what_stops_payouts_is_named(watched, name):
    found, prometheus, last = ROWS[name], Prometheus(watched), [None]
    payment = await verified(await watched.sign(await watched.seller(BASE), BASE))

    async def fire(count):
        last[0] = firing = await prometheus.firing()
        return count == sum(any({*alert} <= each for each in firing) for alert in found.alerts)

    async def checked():
        settings = load_settings(watched.stack.config_file, {})
        findings = await examine(settings, list(settings.networks.values()))
        return " ".join(f"{each.check}: {each.detail}" for each in findings if each.mend)

    async def readyz():
        return str(await watched.request("GET", f"{watched.stack.ops['gateway-0']}/readyz"))

    async def says(ask, words):
        said = [None]

        async def has_said():
            said[0] = await ask()
            return words in said[0]

        await until(has_said, lambda: f"{words!r} in {said}")

    await until(lambda: fire(0), lambda: f"none of its alerts before the fault: {last}")
    async with found.stage(watched, prometheus), asyncio.TaskGroup() as waits:
        waits.create_task(until(lambda: fire(len(found.alerts)), lambda: f"more than {last}"))
        if found.refusal:
            await verified(payment, found.refusal)
        if found.health:
            await health_shows(watched, found.health)
        if found.check:
            await says(checked, found.check)
        # A fault that is not the gateway's own leaves it ready.
        await says(readyz, found.readyz or "(200,")


def test_the_runbook_has_each_of_these_alerts():
    table = (ROOT / "docs/runbook.md").read_text().partition("## Failed settlements")[0]
    names = {alert[0] for found in ROWS.values() for alert in found.alerts}
    assert {name for name in names if name not in table} == set()
