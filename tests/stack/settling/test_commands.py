from tests.support.world import ARBITRUM, BASE


async def test_a_merchant_added_on_the_command_line_can_sell(world):
    wallet = await world.chains[ARBITRUM].new_wallet()
    options = ("--wallet", f" {wallet.lower()}", "--network", ARBITRUM.upper(), "--json")
    status, made = await world.cli("merchants", "add", *options)
    assert (status, made["wallet"], made["network"]) == (0, wallet, ARBITRUM)

    seller = await world.seller(ARBITRUM, wallet)
    seller.key, seller.url = made["apiKey"], made["facilitatorUrl"]
    payment = await world.pay(seller, BASE)
    await payment.reaches("settled")
    assert await seller.balance() == await payment.quote()

    _, listed = await world.cli("merchants", "list", "--json")
    assert made["merchantId"] in {merchant["merchantId"] for merchant in listed["items"]}
    assert made["apiKey"] not in str(listed) + str(await world.sql("TABLE api_keys"))
    _, found = await world.cli("settlements", "list", "--merchant", made["merchantId"], "--json")
    assert [item["settlementId"] for item in found["items"]] == [payment.id]


async def test_migrate_can_be_run_again(world):
    assert await world.cli("migrate") == (0, "the schema and the streams are up to date\n")


async def test_a_worker_refuses_a_network_that_is_not_configured(world):
    status, output = await world.cli("run", "puller", "--network", "eip155:1")
    assert status == 2
    assert output.startswith("tollway: --network: expected one of eip155:84532")
