"""Sellers have their money while finality stands still, and have it once whatever is undone."""

import asyncio
from time import time

import pytest

from tests.support.books import (
    attempts,
    entries,
    fill_treasuries,
    journaled,
    open_books,
    payout_id,
)
from tests.support.mainnet import QUICK_PROFILE, open_mainnet
from tests.support.world import ARBITRUM, BASE, QUICK, until
from tollway.devnet import files
from tollway.devnet.evm.calls import call, transact

# Burns on Base are fast, and those on Arbitrum standard.
SETTINGS = {
    "sagas": {"earlyDelivery": True},
    "networks": {BASE: {"fastTransfers": True, "resendSeconds": 1}},
}


@pytest.fixture(scope="module")
async def early(tmp_path_factory):
    settings = files.merged(QUICK, SETTINGS)
    async with open_mainnet(
        tmp_path_factory.mktemp("early"), QUICK_PROFILE, settings=settings
    ) as world:
        await fill_treasuries(world)
        yield world


async def delivered(payment):
    async def shown():
        status = await payment.status()
        return status if "deliveredAt" in status else None

    return await until(shown, "a delivery")


async def booked(payment):
    query = "SELECT kind FROM ledger WHERE reference = $1"
    return {kind for (kind,) in await payment.world.sql(query, await payout_id(payment))}


async def undo_and_pause(world, network, tx_hash):
    """Takes away the transaction's block. The token is then paused, so the same bytes revert."""
    chain, node = world.chains[network], world.proxies[network]
    await chain.rpc.call("evm_setIntervalMining", [0])
    receipt = await chain.rpc.call("eth_getTransactionReceipt", [tx_hash])
    depth = await node.head() - int(receipt["blockNumber"], 16) + 1
    node.down = True
    await chain.rpc.call("anvil_reorg", [depth, []])
    await chain.rpc.call("evm_setTime", [int(time())])
    await chain.rpc.call("evm_setIntervalMining", [1])
    await transact(chain.rpc, call(chain.network.usdc, "pause()"))
    node.down = False


async def console_says_delivered(world, *paths):
    url, form = f"{world.stack.admin}/console", {"token": world.stack.admin_token}
    async with world.http.post(f"{url}/sign-in", data=form, allow_redirects=False) as response:
        cookie = {"Cookie": response.headers["Set-Cookie"].partition(";")[0]}
    for path in paths:
        async with world.http.get(url + path, headers=cookie) as response:
            assert ">delivered</span>" in await response.text(), path


async def audit_passes(world):
    status, report = await world.cli("audit", "--json")
    assert (status, report["differences"]) == (0, [])


async def test_sellers_are_paid_before_finality_and_once_after_a_reorganisation(early):
    world, base, arbitrum = early, early.proxies[BASE].tag, early.proxies[ARBITRUM].tag
    async with open_books(world) as books:
        fast, transfer, standard = payments = await asyncio.gather(
            books.accrued(BASE, ARBITRUM), books.accrued(BASE, BASE), books.accrued(ARBITRUM, BASE)
        )
        await asyncio.gather(base.hold(), arbitrum.hold())
        await books.release(*payments)

        for payment, status in ((fast, "minting"), (transfer, "transferring")):
            shown = await delivered(payment)
            assert shown["status"] == status
            assert not shown.keys() & {"transferTxHash", "burnTxHash", "mintTxHash"}
            assert await payment.seller.balance() >= await payment.quote()
            assert await booked(payment) == set()
        assert "minting (delivered)" in (await world.cli("settlements", "list"))[1]
        pages = (f"/settlements/{fast.id}", f"/payouts/{await payout_id(fast)}")
        await console_says_delivered(world, "/settlements", "/payouts", *pages)
        assert (await fast.signal("refund"))[0] == 409
        await audit_passes(world)

        # Iris holds a standard burn back as well, whoever asks.
        [burn] = await until(lambda: attempts(standard, "burn"), "a burn")
        url = f"{world.stack.iris}/v2/messages/3?transactionHash={burn['tx_hash']}"
        await until(lambda: iris_says(world, url), "Iris to see the burn")
        start = await world.proxies[ARBITRUM].head()
        await until(lambda: has_height(world, start + 4), "four more blocks")
        assert await iris_says(world, url) == "pending_confirmations"
        assert await world.sql("SELECT FROM attestation_polls WHERE network = $1", ARBITRUM) == []

        [first_burn], [first_transfer] = (
            await attempts(fast, "burn"),
            await attempts(transfer, "transfer"),
        )
        oldest = min(first_burn, first_transfer, key=lambda attempt: attempt["slot"])
        await undo_and_pause(world, BASE, oldest["tx_hash"])
        await asyncio.gather(*(journaled(each, "left_its_block") for each in (fast, transfer)))
        assert "deliveredAt" not in await transfer.status()
        assert await transfer.seller.balance() == 0

        # The mint becomes final, and the burn reverts for good.
        arbitrum.release()
        base.release()
        await journaled(fast, "attempt_failed")
        assert (await fast.signal("refund"))[0] == 409
        assert await booked(fast) == set()
        await audit_passes(world)
        chain = world.chains[BASE]
        await transact(chain.rpc, call(chain.network.usdc, "unpause()"))

        settled = await fast.reaches("settled")
        assert settled["burnTxHash"] != first_burn["tx_hash"]
        assert settled["deliveryTxHash"] == settled["mintTxHash"]
        assert len(await entries(fast, "delivered")) == 1
    await audit_passes(world)


async def iris_says(world, url):
    _, reply = await world.request("GET", url)
    return reply["messages"][0]["status"] if "messages" in reply else None


async def has_height(world, height):
    return await world.proxies[ARBITRUM].head() >= height
