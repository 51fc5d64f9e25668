"""Today's code opens a release's folder and finishes all that was in flight, each thing once."""

import asyncio
import json
import subprocess
from collections import Counter

import pytest

from tests.release.source import RELEASES, NoHistory, leave_in_flight, source_of
from tests.support.books import Books, nothing_can_land
from tests.support.months import NOVEMBER, end_november_at
from tests.support.receiver import LOOPBACK_WEBHOOKS, open_receiver
from tests.support.world import BASE, QUICK, SOLANA, STELLAR, Payment, Seller, open_world, until

FAMILIES = (BASE, SOLANA, STELLAR)
# By stage: the state of the payment or its payout, and the step whose attempt can still land.
STAGES = {
    "pull unsent": ("pulling", "pull"),
    "pull sent": ("pulling", "pull"),
    "confirming": ("confirming", "pull"),
    "unclaimed": ("unclaimed", None),
    "accruing": ("accruing", None),
    "transfer unsent": ("transferring", "transfer"),
    "transfer sent": ("transferring", "transfer"),
    "burn unsent": ("burning", "burn"),
    "burn sent": ("burning", "burn"),
    "attesting": ("attesting", None),
    "minting": ("minting", "mint"),
    "refund asked": ("accruing", None),
    "refund unsent": ("refunding", "refund"),
    "refund sent": ("refunding", "refund"),
    "settled": ("settled", None),
}
UNANSWERED = ("pull unsent", "pull sent", "unclaimed")


@pytest.mark.parametrize("release", RELEASES)
async def test_what_a_release_left_in_flight_is_finished(release, tmp_path):
    async with open_receiver() as receiver:
        receiver.status = 503
        left = await leave_in_flight(release, tmp_path, receiver.url)
        check_stages(left)
        receiver.status = 204
        receiver.requests.clear()

        settings = QUICK | LOOPBACK_WEBHOOKS
        async with open_world(tmp_path, networks=FAMILIES, settings=settings) as world:
            stories = left["payments"]
            paid = await asyncio.gather(*(finish(world, story) for story in stories))
            await nothing_can_land(world)
            await check_balances(world, left["opening"], stories, paid)

            async def delivered():
                heard = {body.decode() for _, body in receiver.requests}
                return heard >= {row["body"] for row in rows_of(left, "webhook_deliveries")}

            await until(delivered, "the webhooks that the release had queued")
            assert not await world.sql("SELECT reason FROM parked")
            assert not await world.sql("SELECT saga_id, kind FROM signals")
            await check_audit(world)
            await check_journal(world, stories)
            await check_report(world, stories)


def rows_of(left, table):
    return [json.loads(row) for row in left["tables"][table]]


def check_stages(left):
    """The release really did stop where the stages' names say."""
    sagas = {row["id"]: row for table in ("settlements", "payouts") for row in rows_of(left, table)}
    live = {row["effect_key"] for row in rows_of(left, "attempts") if row["ending"] is None}
    found = set()
    for story in left["payments"]:
        settlement = sagas[story["payment"]["id"]]
        saga = sagas[settlement["payout_id"] or settlement["id"]]
        state, step = STAGES[story["stage"]]
        assert saga["state"] == state, (story["stage"], saga)
        assert step is None or f"{saga['id']}:{step}" in live, (story["stage"], saga)
        found.add((story["stage"], saga["network"]))
    missing = {(stage, network) for stage in STAGES for network in FAMILIES} - found
    assert missing == {("confirming", SOLANA), ("confirming", STELLAR)}
    assert len(rows_of(left, "signals")) == 2 * len(FAMILIES)
    assert rows_of(left, "attestation_polls")
    assert rows_of(left, "webhook_deliveries")
    assert all(left["streams"].values()), "a stream is empty"


async def finish(world, story):
    """Does what the payment's seller would, and says whether the seller is owed for it."""
    stage, url = story["stage"], f"{world.stack.gateway}/m/{story['seller']['id']}"
    seller = Seller(world, url=url, pay_to={}, **story["seller"])
    payment = Payment(world, seller, body=story["body"], **story["payment"])
    reply = await payment.answer()
    if (stage, payment.network) == ("pull unsent", SOLANA) and not reply["success"]:
        # Its blockhash lasts half a minute, which a slow start outlasts.
        await payment.reaches("PULL_FAILED")
        return False
    if stage in UNANSWERED:
        assert reply["success"], (stage, reply)
    else:
        assert reply.get("errorReason") == "duplicate_settlement", (stage, reply)
    if stage == "accruing":
        await world.admin("POST", f"/merchants/{seller.id}/payouts")
    is_refund = stage.startswith("refund")
    await payment.reaches("refunded" if is_refund else "settled")
    return not is_refund


async def check_balances(world, opening, stories, paid):
    """By the release's own quotes."""
    expected = Counter({(network, address): amount for network, address, amount in opening})
    for story, is_paid in zip(stories, paid, strict=True):
        payment, seller, quote = story["payment"], story["seller"], story["quote"]
        network, wallet = payment["network"], (seller["network"], seller["wallet"])
        # A batch pays for its payout once.
        saved = int(quote["payoutFee"]) if wallet in expected else 0
        expected[wallet] += is_paid * (int(quote["sellerReceives"]) + saved)
        expected[network, payment["payer"]] -= is_paid * payment["amount"]
        treasury = world.chains[network].genesis.treasury
        expected[network, treasury] += is_paid * (int(quote["totalDeduction"]) - saved)
    found = await Books(world).balances()
    for network, wallet in expected.keys() - found.keys():
        found[network, wallet] = await world.chains[network].balance(wallet)
    assert dict(found) == dict(expected)


async def check_journal(world, stories):
    """What admins did under the release can be searched today."""
    _, page = await world.admin("GET", "/journal?who=admin&action=registered&limit=1000")
    assert {e["subject"] for e in page["items"]} >= {story["seller"]["id"] for story in stories}


async def check_report(world, stories):
    """The release kept no prices, and neither dated its movements nor said whose gas it spent."""
    [[now]] = await world.sql("SELECT now()")
    await end_november_at(world.stack.database, now, but=["movements"])
    status, report = await world.cli("report", "--month", NOVEMBER, "--json")
    assert (status, report["status"], report["ties"]) == (0, "closed", True)
    assert "marginUsd" not in report["earnings"]
    spent = {
        each.get("merchantId")
        for each in report["merchants"]
        if any(int(row["unpricedGas"]) for row in each["networks"])
    }
    # A Solana pull that expired unsent has cost nothing.
    failed = await world.sql("SELECT id FROM settlements WHERE state = 'pull_failed'")
    expired = {id for [id] in failed}
    assert spent >= {s["seller"]["id"] for s in stories if s["payment"]["id"] not in expired}


async def check_audit(world):
    async def judged():
        status, report = await world.cli("audit", "--json")
        assert (status, report["differences"]) == (0, [])
        return not report["pending"]

    await until(judged, "an audit with nothing pending")


@pytest.mark.parametrize("copy", ["without git", "without the commit"])
def test_a_copy_without_the_release_fails_and_says_why(copy, tmp_path):
    if copy == "without the commit":
        subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    with pytest.raises(NoHistory, match="git fetch --unshallow"):
        source_of(RELEASES[0], repository=tmp_path, cache=tmp_path / "cache")
