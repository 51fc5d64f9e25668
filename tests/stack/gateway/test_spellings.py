"""Networks, times and URLs, as people and their programs write them."""

import asyncio
from dataclasses import replace

from tests.support.gateways import paid
from tests.support.world import BASE, STELLAR, until


async def test_a_network_goes_by_its_name_in_every_command_and_route(edge):
    wallet = await edge.chains[BASE].new_wallet()
    name = ("--network", "Base Sepolia", "--json")

    (_, merchant), (_, resumed), (_, report) = await asyncio.gather(
        edge.cli("merchants", "add", "--wallet", wallet, *name),
        edge.cli("pauses", "resume", "Base Sepolia", "--json"),
        edge.cli("check", *name),
    )

    assert (merchant["network"], resumed["subject"]) == (BASE, BASE)
    assert (BASE in str(report), f"{STELLAR} rpcUrls" in str(report)) == (True, False)
    by_name = await edge.quote("Base Sepolia", "stellar_testnet", 10**6)
    assert by_name == await edge.quote(BASE, STELLAR, 10**6)
    for path in ("/settlements?buyerNetwork=", "/payouts?network="):
        assert [(await edge.admin("GET", path + n))[0] for n in ("Base Sepolia", "x")] == [200, 400]


async def test_a_url_that_ends_in_a_slash_sells_and_the_ledger_takes_an_age(edge, main):
    seller = await edge.seller(BASE)
    payment = await edge.sign(seller, BASE)
    for url in (f"{main.url}/", f"{seller.url}/", f"{seller.url}//mpp/"):
        assert (await replace(payment, seller=replace(seller, url=url)).verify())["isValid"]
    payment = await main.serving(payment, "//mpp/").succeeds()
    await paid(seller, await payment.quote())
    assert (await payment.status())["protocol"] == "mpp"

    async def exported(*period):
        _, rows = await edge.cli("ledger", "export", "--json", "--network", "Base Sepolia", *period)
        return payment.id in str(rows)

    await until(lambda: exported("--since", "7d"), "the pull in the ledger")
    assert not await exported("--until", "7d")
