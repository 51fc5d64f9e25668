"""The search box."""

from urllib.parse import urlencode

import pytest
from playwright.async_api import expect

from tests.ecosystem.console.browsing import MARKUP, check, press, sign_in, type_into
from tests.ecosystem.console.client import Client
from tests.ecosystem.console.reading import main_of
from tests.ecosystem.console.seeding import (
    address_of,
    hex_of,
    payer_of,
    payout_id,
    refund_id,
    settlement_id,
)
from tests.support.world import ARBITRUM, BASE, SOLANA, STELLAR
from tollway.gateway.console.rendering import short

SIGNATURE = "5" + address_of(SOLANA, "first half") + address_of(SOLANA, "second half")
STELLAR_HASH = hex_of("on stellar")
BASE_PAYER, SOLANA_PAYER = payer_of(5, BASE), payer_of(6, SOLANA)
WALLETS = [address_of(each, f"wallet{k}") for k, each in enumerate((ARBITRUM, STELLAR, SOLANA))]
WALLET_CHANGE = f"wch_{hex_of('found')[:24]}"
PULL, SHARED_MINT = f"0x{hex_of('pull5')}", f"0x{hex_of('mint6020')}"


def forms_of(text):
    return [
        text,
        f"  {text} ",
        short(text),
        short(text).replace("…", "..."),
        text[:12],
        f'"{text}",',
    ]


SEARCHES = {
    f"/settlements/{settlement_id(5)}": [
        *forms_of(settlement_id(5)),
        settlement_id(5).upper(),
        settlement_id(5)[4:],
        f"http://127.0.0.1:9/console/settlements/{settlement_id(5)}",
        *forms_of(PULL),
        PULL[2:].upper(),
        f"https://sepolia.basescan.org/tx/{PULL}#eventlog",
        f"sepolia.basescan.org/tx/{PULL}/",
    ],
    f"/settlements/{settlement_id(6)}": [
        *forms_of(SIGNATURE),
        f"https://explorer.solana.com/tx/{SIGNATURE}?cluster=devnet",
    ],
    f"/settlements/{settlement_id(4)}": [
        f"https://stellar.expert/explorer/testnet/tx/{STELLAR_HASH}"
    ],
    f"/payouts/{payout_id(6020)}": [*forms_of(payout_id(6020)), short(SHARED_MINT)],
    f"/refunds/{refund_id(25)}": forms_of(refund_id(25)),
    "/merchants/mer_0": [WALLETS[0].lower(), f"https://arbiscan.io/address/{WALLETS[0]}#tokentxns"],
    "/merchants/mer_1": [f"https://stellar.expert/explorer/testnet/account/{WALLETS[1]}"],
    "/merchants/mer_2": [
        short(WALLETS[2]),
        f"https://explorer.solana.com/address/{WALLETS[2]}/tokens?cluster=devnet",
    ],
    f"/settlements?payer={BASE_PAYER}": forms_of(BASE_PAYER),
    f"/settlements?payer={SOLANA_PAYER}": [f"https://solscan.io/account/{SOLANA_PAYER}"],
    f"/deposits/0x{hex_of('deposit 1')}": [f"https://basescan.org/tx/0x{hex_of('deposit 1')}"],
    "/wallet-changes": forms_of(WALLET_CHANGE),
    "/settlements?externalId=order-77": [" order-77 "],
}


@pytest.fixture(scope="module")
async def client(archive):
    return await Client(archive).sign_in("viewer")


async def place_of(client, text):
    response = await client.send("GET", f"/console/find?{urlencode({'q': text})}")
    return response.headers.get("Location", "").removeprefix("/console")


@pytest.fixture
async def other_families(archive):
    """The seeded hashes are all spelt as EVM's."""
    sql = """UPDATE settlements s SET pull_tx = $2 FROM settlements old
             WHERE s.id = $1 AND old.id = $1 RETURNING old.pull_tx"""
    hashes = {settlement_id(6): SIGNATURE, settlement_id(4): STELLAR_HASH}
    before = {id: (await archive.sql(sql, id, new))[0][0] for id, new in hashes.items()}
    yield
    for id, old in before.items():
        await archive.sql(sql, id, old)


@pytest.fixture
async def wallet_change(archive):
    sql = """INSERT INTO wallet_changes
             SELECT $1, id, wallet, network, wallet, network, 'on-call', now(), 'infinity', 1, '{}',
                    '{}', $1, 'infinity', '' FROM merchants WHERE id = 'mer_197'"""
    await archive.sql(sql, WALLET_CHANGE)
    yield
    await archive.sql("DELETE FROM wallet_changes WHERE id = $1", WALLET_CHANGE)


@pytest.mark.usefixtures("other_families", "wallet_change")
async def test_whatever_is_pasted_leads_to_its_page(archive, client):
    wanted = {text: place for place, texts in SEARCHES.items() for text in texts}
    wanted[archive.chains[SOLANA].genesis.treasury] = f"/networks/{SOLANA}"
    [[channel]] = await archive.sql("SELECT max(id) FROM channels")
    wanted |= dict.fromkeys(forms_of(channel), f"/channels/{channel}")
    assert {text: await place_of(client, text) for text in wanted} == wanted


@pytest.mark.parametrize(
    "text",
    [
        "",
        "stl_",
        "two words?",
        "%_\\",
        "é" * 300,
        f"stl_{'0' * 32}",
        f"https://a.example/{'b' * 40}",
    ],
)
async def test_without_a_match_the_page_says_what_can_be_searched(client, text):
    assert "What can be searched" in await client.text(f"/find?{urlencode({'q': text})}")


async def test_a_search_stays_text(client):
    text = MARKUP.removesuffix("\u202e")
    assert text in await client.text(f"/find?{urlencode({'q': text})}")


@pytest.fixture
async def order_named_as_a_merchant(archive):
    [[name]] = await archive.sql("SELECT name FROM merchants WHERE id = 'mer_7'")
    sql = "UPDATE settlements SET external_id = $2 WHERE id = $1"
    await archive.sql(sql, settlement_id(78), name)
    yield name
    await archive.sql(sql, settlement_id(78), "order-78")


async def test_matches_of_several_kinds_are_offered(archive, page, order_named_as_a_merchant):
    await sign_in(page, archive, "/parked")
    await type_into(page.get_by_role("searchbox"), order_named_as_a_merchant)
    await press(page.get_by_role("searchbox"))
    kinds = page.locator("[data-title=Kind]")
    await expect(kinds).to_have_text(["Merchant", "Settlements of the order"])
    await check(page, "find-choices")
    await press(page.locator(".row a").last)
    await expect(page.locator(".row")).to_contain_text(short(settlement_id(78)))


async def test_a_name_that_many_merchants_share_leads_to_their_list(client):
    links = main_of(await client.html("/find?q=amber")).all("a")
    assert "/console/merchants?q=amber" in [each.attributes["href"] for each in links]
