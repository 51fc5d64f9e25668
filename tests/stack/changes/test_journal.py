"""Whatever an admin, a command or a merchant changes is in the journal, and no secret is."""

import csv
import io
import json
import re
from itertools import count

from tests.ecosystem.console.client import Client, fields_in
from tests.stack.audit.operating import tollway
from tests.stack.changes.conftest import READER, SECOND
from tests.store.rows import settlement
from tests.support.journaling import journaled, journaled_call, journaled_command
from tests.support.world import BASE
from tollway.config.connections import Database
from tollway.saga.records import Settlement
from tollway.saga.table import State
from tollway.store import sagas
from tollway.store.database import open_database

HOOK = "http://127.0.0.1/hooks/a-secret-path?key=a-secret-query"
_numbers = count(1)


async def planted(world, state, **changes):
    number = next(_numbers)
    row = settlement(number, state, id=f"stl_{number:032x}", **changes)
    async with open_database(Database(url=world.stack.database), "test") as database:
        await sagas.insert(database, Settlement, [row])
    return row.id


async def parked(world):
    [[id]] = await world.sql(
        """INSERT INTO parked (service, reason, subject, message_id, body, traceparent)
           VALUES ('coordinator', 'unreadable', 'tollway.events', 'm', 'x', '') RETURNING id"""
    )
    return str(id)


async def download(world, query):
    url, headers = (
        f"{world.stack.admin}/journal/export?{query}",
        {"Authorization": f"Bearer {READER}"},
    )
    async with world.http.get(url, headers=headers) as reply:
        return reply.content_type, (await reply.read()).decode()


async def test_the_admin_api_on_a_merchant(idle):
    wallet, other = [await idle.chains[BASE].new_wallet() for _ in range(2)]
    made = await journaled_call(idle, "POST /merchants", body={"wallet": wallet, "network": BASE})
    id = made["merchantId"]
    await journaled_call(idle, "PATCH /merchants/{id}", id, body={"name": "Shop"})
    await journaled_call(idle, "POST /merchants/{id}/payouts", id)
    keys = await journaled_call(idle, "POST /merchants/{id}/keys", id)
    await journaled_call(idle, "DELETE /merchants/{id}/keys/{keyId}", id, keys["items"][0]["keyId"])

    hook = await journaled_call(
        idle, "POST /merchants/{merchantId}/webhooks", id, body={"url": HOOK}
    )
    both = id, hook["endpointId"]
    view = await journaled_call(idle, "PATCH /merchants/{id}", id, body={"wallet": other})
    change = view["pendingWalletChange"]["changeId"]
    await journaled_call(idle, "POST /wallet-changes/{id}/cancel", change)
    [[event], _] = await idle.sql(
        """UPDATE webhook_deliveries SET status = 'failed', due_at = NULL
           WHERE endpoint_id = $1 RETURNING event_id""",
        hook["endpointId"],
    )
    await journaled_call(
        idle,
        "POST /merchants/{merchantId}/webhooks/{endpointId}/deliveries/{eventId}/replay",
        *both,
        event,
    )
    await journaled_call(idle, "POST /merchants/{merchantId}/webhooks/{endpointId}/replay", *both)
    await journaled_call(
        idle, "PATCH /merchants/{merchantId}/webhooks/{endpointId}", *both, body={"url": f"{HOOK}2"}
    )
    rotated = await journaled_call(
        idle, "POST /merchants/{merchantId}/webhooks/{endpointId}/secret", *both
    )
    await journaled_call(idle, "DELETE /merchants/{merchantId}/webhooks/{endpointId}", *both)

    _, text = await download(idle, f"subject={id}&format=json")
    renamed = json.loads(text)[1]
    assert (renamed["who"], renamed["before"]["name"]) == ("admin", "")
    assert renamed["after"] == renamed["before"] | {"name": "Shop"}
    secrets = (made["apiKey"], keys["apiKey"], hook["secret"], rotated["secret"])
    for secret in (*secrets, idle.stack.admin_token, "a-secret", "[hidden]", "twc_"):
        assert secret not in text


async def test_the_admin_api_on_the_rest(idle):
    seller = await idle.seller(BASE)
    await journaled_call(idle, "POST /networks/{id}/pause", BASE)
    await journaled_call(idle, "POST /networks/{id}/resume", BASE)
    await journaled_call(idle, "POST /merchants/{id}/pause", seller.id)
    await journaled_call(idle, "POST /merchants/{id}/resume", seller.id)
    await journaled_call(idle, "PUT /denied/{address}", seller.wallet)
    await journaled_call(idle, "DELETE /denied/{address}", seller.wallet)
    await journaled_call(idle, "POST /parked/{id}/replay", await parked(idle))
    await journaled_call(idle, "POST /parked/{id}/discard", await parked(idle))
    await journaled_call(idle, "POST /settlements/{id}/cancel", await planted(idle, State.NEW))
    await journaled_call(idle, "POST /settlements/{id}/refund", await planted(idle, State.ACCRUING))
    stuck = await planted(idle, State.REFUND_PENDING)
    await journaled_call(idle, "POST /settlements/{id}/retry", stuck)
    await journaled_call(idle, "POST /settlements/retry")


async def test_holds(idle):
    id, why = (await idle.seller(BASE)).id, {"reason": "a review"}
    owed = await planted(idle, State.ACCRUING, merchant_id=id)
    await journaled_call(idle, "POST /merchants/{id}/hold", id, body=why)
    await journaled_call(idle, "POST /merchants/{id}/release", id, body=why)
    await journaled_call(idle, "POST /networks/{id}/hold", BASE, body=why)
    await journaled_call(idle, "POST /networks/{id}/release", BASE, body=why)
    await journaled_call(idle, "POST /settlements/{id}/hold", owed, body=why)
    await journaled_call(idle, "POST /settlements/{id}/release", owed, body=why)
    await journaled_command(idle, "holds place", id, "--reason", "a review")
    await journaled_command(idle, "holds release", id, "--reason", "it passed")


async def test_the_commands(idle):
    wallet, other = [await idle.chains[BASE].new_wallet() for _ in range(2)]
    made = await journaled_command(idle, "merchants add", "--wallet", wallet, "--network", BASE)
    id = made["merchantId"]
    await journaled_command(idle, "merchants update", id, "--wallet", other)
    [pending] = (await tollway(idle, "wallet-changes", "list", "--json"))[1]["items"]
    assert (pending["wallet"], pending["approvalsNeeded"]) == (other, 2)
    await journaled_command(idle, "wallet-changes cancel", pending["changeId"])
    await journaled_command(idle, "merchants pay-now", id)
    keys = await journaled_command(idle, "keys rotate", id)
    await journaled_command(idle, "keys revoke", id, keys["items"][0]["keyId"])
    await journaled_command(idle, "pauses pause", id)
    await journaled_command(idle, "pauses resume", id)
    await journaled_command(idle, "denied add", wallet)
    await journaled_command(idle, "denied remove", wallet)
    gas_key = idle.chains[BASE].network.gas_addresses[0], "--network", BASE
    await journaled_command(idle, "gas retire", *gas_key)
    await journaled_command(idle, "gas reinstate", *gas_key)
    await journaled_command(idle, "parked replay", await parked(idle))
    await journaled_command(idle, "parked discard", await parked(idle))
    await journaled_command(idle, "settlements refund", await planted(idle, State.ACCRUING))
    await journaled_command(idle, "settlements retry", await planted(idle, State.REFUND_PENDING))


async def test_the_console(idle):
    root, form = f"{idle.stack.admin}/console", {"token": idle.stack.admin_token}
    async with idle.http.post(f"{root}/sign-in", data=form, allow_redirects=False) as reply:
        headers = {"Cookie": reply.headers["Set-Cookie"].partition(";")[0]}
    async with idle.http.get(f"{root}/", headers=headers) as page:
        form = {"formKey": re.search(r'name="formKey" value="(\w+)"', await page.text())[1]}
    form["reason"] = "a review"

    async def journaled_action(world, name, subject):
        url = f"{root}/{name.removeprefix('console ')}/{subject}"
        async with journaled(world, name, "admin"):
            (await world.http.post(url, data=form, headers=headers)).release()

    await journaled_action(idle, "console pause", BASE)
    await journaled_action(idle, "console resume", BASE)
    await journaled_action(idle, "console hold", BASE)
    await journaled_action(idle, "console release", BASE)
    await journaled_action(idle, "console replay", await parked(idle))
    await journaled_action(idle, "console cancel", await planted(idle, State.NEW))
    await journaled_action(idle, "console refund", await planted(idle, State.ACCRUING))
    await journaled_action(idle, "console retry", await planted(idle, State.REFUND_PENDING))


async def test_the_console_approves_a_wallet_under_the_rules_of_the_api(idle):
    tokens = (idle.stack.admin_token, SECOND, READER)
    asker, second, reader = [await Client(idle).sign_in_with(token) for token in tokens]
    merchant = f"/merchants/{(await idle.seller(BASE)).id}"

    async def ask():
        change = {"wallet": await idle.chains[BASE].new_wallet()}
        id = (await idle.admin("PATCH", merchant, change))[1]["pendingWalletChange"]["changeId"]
        return f"/wallet-changes/{id}"

    shown = await ask()
    assert "You cannot approve" in await asker.text(f"{shown}/approve")
    assert [(await each.post(f"{shown}/approve")).status for each in (asker, reader)] == [403, 403]
    # As if the token had been given another name since.
    await idle.sql("UPDATE wallet_changes SET requested_by = 'old' WHERE id = $1", shown[16:])
    assert (await asker.post(f"{shown}/approve")).status == 403

    await asker.post(f"{shown}/cancel")
    swapped = await ask()
    assert (await second.post(f"{shown}/approve")).status == 404
    assert (await idle.admin("GET", merchant))[1]["pendingWalletChange"]["approvalsNeeded"] == 1
    await second.post(f"{swapped}/approve")
    assert (await idle.admin("GET", merchant))[1]["pendingWalletChange"]["approvalsNeeded"] == 0


async def test_a_wallet_that_is_edited_in_the_console_waits_as_in_the_api(idle):
    client, seller = await Client(idle).sign_in_with(SECOND), await idle.seller(BASE)
    home, wallet = f"/merchants/{seller.id}", await idle.chains[BASE].new_wallet()
    form = await client.html(f"{home}/edit")
    assert "waits 1 hour and needs a second admin" in form

    await client.post(f"{home}/edit", **fields_in(form) | {"wallet": wallet, "name": "Acme"})

    _, merchant = await idle.admin("GET", home)
    change = merchant["pendingWalletChange"]
    assert (merchant["name"], merchant["wallet"]) == ("Acme", seller.wallet)
    # The session's token is the first of two.
    assert (change["wallet"], change["approvalsNeeded"]) == (wallet, 1)
    page = await client.html(home)
    assert "its change of wallet waits" in page
    assert f"/wallet-changes/{change['changeId']}/approve" in page
    await client.post(f"/wallet-changes/{change['changeId']}/cancel")


async def test_a_sellers_own_changes(idle):
    signup = {"wallet": await idle.chains[BASE].new_wallet(), "network": BASE}
    async with journaled(idle, "registering", "self-registration"):
        await idle.request("POST", f"{idle.stack.gateway}/register", body=signup)
    seller = await idle.seller(BASE)
    async with journaled(idle, "adding a webhook", seller.id):
        await seller.api("POST", "/webhooks", {"url": HOOK})
    id = await planted(idle, State.ACCRUING, merchant_id=seller.id)
    async with journaled(idle, "refunding", seller.id):
        await seller.api("POST", f"/settlements/{id}/refund")


async def test_the_api_and_the_command_give_the_same(idle):
    id = (await idle.seller(BASE)).id
    await idle.admin("POST", f"/merchants/{id}/pause", {"reason": "=1+1 é"})
    media, text = await download(idle, f"subject={id}")
    rows = [(row["action"], row["detail"]) for row in csv.DictReader(io.StringIO(text))]
    assert (media, rows) == ("text/csv", [("registered", ""), ("paused", "'=1+1 é")])
    assert await idle.cli("journal", "export", "--subject", id) == (0, text)

    _, page = await idle.admin("GET", f"/journal?subject={id}&limit=1")
    assert await tollway(idle, "journal", "list", "--subject", id, "--limit=1", "--json") == (
        0,
        page,
    )
    assert page["nextCursor"] in (await tollway(idle, "journal", "list", "--limit=1"))[1]
    for query in ("journal?whom=admin", "journal/export?format=xml", "journal/export?since=x"):
        assert (await idle.admin("GET", f"/{query}"))[0] == 400
