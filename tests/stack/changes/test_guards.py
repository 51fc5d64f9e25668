"""Money follows a change of wallet, or a withdrawal, only as far as the settings let it."""

import json

import pytest

from tests.stack.audit.operating import closed_books, tollway
from tests.stack.changes.conftest import LISTED, READER, SECOND
from tests.support.gateways import paid
from tests.support.journaling import journaled_call, journaled_command
from tests.support.world import BASE, until
from tollway.chains.evm.addresses import address
from tollway.clock import wall_clock
from tollway.config.connections import Database
from tollway.operations.treasury.withdrawal import withdraw
from tollway.store.database import open_database


async def ask(world, seller):
    """Gives a new wallet, and the id of the change to it."""
    wallet = await world.chains[BASE].new_wallet()
    status, view = await world.admin("PATCH", f"/merchants/{seller.id}", {"wallet": wallet})
    assert (status, view["wallet"]) == (200, seller.wallet)
    assert view["pendingWalletChange"]["wallet"] == wallet
    return wallet, view["pendingWalletChange"]["changeId"]


async def test_the_old_wallet_is_paid_until_a_change_is_approved_and_due(guarded, receivers):
    seller = await guarded.seller(BASE)
    receiver = await (await receivers()).subscribe(seller, types=["payout.paid"])
    wallet, id = await ask(guarded, seller)
    [notice] = await receiver.hears("wallet_change.requested")
    assert (notice["data"]["changeId"], notice["data"]["wallet"]) == (id, wallet)
    pending = (await seller.api("GET", "/merchant"))[1]["pendingWalletChange"]
    assert (pending["changeId"], pending["approvalsNeeded"]) == (id, 1)
    assert "requestedBy" not in pending

    url = f"{guarded.stack.admin}/wallet-changes/{id}/approve"
    for token, error in ((guarded.stack.admin_token, "same_admin"), (READER, "forbidden")):
        assert (await guarded.request("POST", url, token))[1]["error"] == error
    await journaled_call(
        guarded, "POST /wallet-changes/{id}/approve", id, token=SECOND, who="second"
    )
    first = await guarded.pay(seller, BASE)
    await paid(seller, await first.quote())

    await guarded.stack.stop("burner-0")
    second = await guarded.pay(seller, BASE)
    await second.reaches("transferring")
    await guarded.sql("UPDATE wallet_changes SET due_at = now() WHERE id = $1", id)
    await receiver.hears("wallet_change.applied")
    await guarded.stack.start("burner-0")

    await second.reaches("settled")
    assert await guarded.chains[BASE].balance(wallet) == await second.quote()
    assert await seller.balance() == await first.quote()
    _, found = await guarded.admin("GET", f"/journal?subject={seller.id}&limit=1")
    [applied] = found["items"]
    assert (applied["before"]["wallet"], applied["after"]["wallet"]) == (seller.wallet, wallet)


@pytest.mark.parametrize("way", ["key", "cancel token"])
async def test_a_merchant_cancels_even_when_locked_out(guarded, receivers, way):
    seller = await guarded.seller(BASE)
    receiver = await (await receivers()).subscribe(seller)
    endpoint = f"/merchants/{seller.id}/webhooks/{receiver.endpoint_id}"
    if way == "cancel token":
        await guarded.admin("POST", f"/merchants/{seller.id}/keys", {"overlapSeconds": 0})
        await guarded.admin("PATCH", endpoint, {"url": (await receivers()).url})
    _, id = await ask(guarded, seller)
    token = (await receiver.hears("wallet_change.requested"))[0]["data"]["cancelToken"]
    for path in (f"{endpoint}/deliveries", "/wallet-changes", "/journal"):
        shown = json.dumps(await guarded.admin("GET", path))
        assert (id in shown, token in shown) == (True, False)

    status, _ = await seller.api("POST", f"/wallet-changes/{id}/cancel")
    if way == "cancel token":
        assert status == 401
        url = f"{guarded.stack.gateway}/wallet-changes/cancel"
        assert (await guarded.request("POST", url, body={"cancelToken": "twc_x"}))[0] == 404
        status, _ = await guarded.request("POST", url, body={"cancelToken": token})

    assert status == 200
    await receiver.hears("wallet_change.cancelled")
    assert "pendingWalletChange" not in (await guarded.admin("GET", f"/merchants/{seller.id}"))[1]


async def test_the_burner_sends_fees_only_to_a_listed_address(guarded):
    chain, seller = guarded.chains[BASE], await guarded.seller(BASE)
    await (await guarded.pay(seller, BASE)).reaches("settled")
    unlisted, words = await chain.new_wallet(), ("--network", BASE, "--amount", "100", "--to")
    status, why = await tollway(guarded, "treasury", "withdraw", *words, unlisted)
    assert (status, "changes.withdrawalAddresses" in why) == (1, True)

    # A row that did not come through the command.
    async with open_database(Database(url=guarded.stack.database), "test") as database:
        planted = await withdraw(database, chain.network, unlisted, 100, "anyone", wall_clock())
    query = "SELECT reason FROM payouts WHERE id = $1 AND (reason <> '' OR state = 'settled')"
    [[reason]] = await until(lambda: guarded.sql(query, planted.id), "the burner's answer")
    assert "changes.withdrawalAddresses" in reason

    await journaled_command(guarded, "treasury withdraw", *words, LISTED)
    await until(lambda: chain.balance(address(LISTED)), "the withdrawal")
    await journaled_command(guarded, "settlements cancel", planted.id)
    await closed_books(guarded)
    assert (await chain.balance(address(LISTED)), await chain.balance(unlisted)) == (100, 0)
