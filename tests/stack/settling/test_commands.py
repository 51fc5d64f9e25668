from tests.support.world import ARBITRUM, BASE


async def test_a_merchant_added_on_the_command_line_can_sell(shared):
    wallet = await shared.chains[ARBITRUM].new_wallet()
    options = ("--wallet", f" {wallet.lower()}", "--network", ARBITRUM.upper(), "--json")
    status, made = await shared.cli("merchants", "add", *options)
    assert (status, made["wallet"], made["network"]) == (0, wallet, ARBITRUM)

    seller = await shared.seller(ARBITRUM, wallet)
    seller.key, seller.url = made["apiKey"], made["facilitatorUrl"]
    payment = await shared.pay(seller, BASE)
    await payment.reaches("settled")
    assert await seller.balance() == await payment.quote()

    _, listed = await shared.cli("merchants", "list", "--json")
    assert made["merchantId"] in {merchant["merchantId"] for merchant in listed["items"]}
    assert made["apiKey"] not in str(listed) + str(await shared.sql("TABLE api_keys"))
    _, found = await shared.cli("settlements", "list", "--merchant", made["merchantId"], "--json")
    assert [item["settlementId"] for item in found["items"]] == [payment.id]


async def test_migrate_can_be_run_again(shared):
    assert await shared.cli("migrate") == (0, "the schema and the streams are up to date\n")


async def test_a_worker_refuses_a_network_that_is_not_configured(shared):
    status, output = await shared.cli("run", "puller", "--network", "eip155:1")
    assert status == 2
    assert output.startswith("tollway: --network: expected one of eip155:84532")
