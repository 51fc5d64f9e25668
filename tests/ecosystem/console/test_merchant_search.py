"""A merchant is found by whatever an operator has at hand."""

import secrets
from urllib.parse import urlencode

from stellar_sdk import MuxedAccount

from tests.stack.audit.operating import tollway
from tests.support.world import BASE, SOLANA, STELLAR


async def test_a_merchant_is_found_by_name_id_or_wallet_in_any_spelling(archive):
    word = f"shop{secrets.token_hex(4)}"
    account = await archive.chains[STELLAR].new_wallet()
    evm = await archive.seller(BASE, name=f"Blue 100% {word}")
    solana = await archive.seller(SOLANA, name=f"amber {word}")
    stellar = await archive.seller(STELLAR, MuxedAccount(account, 7).account_muxed)
    [token_account] = archive.chains[SOLANA].network.aliases_of(solana.wallet) - {solana.wallet}

    for text, expected in {
        word.upper(): [solana, evm],
        f"  {word}  blue ": [evm],
        f"% {word}": [evm],
        f"_ {word}": [],
        f"\\ {word}": [],
        evm.id.upper(): [evm],
        evm.id[:12]: [evm],
        evm.id[4:]: [evm],
        f"{evm.id[:12]}…{evm.id[-4:]}": [evm],
        f"{evm.id[:12]}…zzzz": [],
        evm.wallet.lower(): [evm],
        evm.wallet[2:].upper(): [evm],
        f"{evm.wallet[:6]}...{evm.wallet[-4:]}": [evm],
        solana.wallet: [solana],
        token_account: [solana],
        stellar.wallet.lower(): [stellar],
        account.lower(): [stellar],
    }.items():
        status, page = await archive.admin("GET", f"/merchants?{urlencode({'q': text})}")
        found = [item["merchantId"] for item in page["items"]]
        assert (status, found) == (200, [seller.id for seller in expected]), text

    _, rest = await archive.admin("GET", f"/merchants?q={word}&cursor={solana.id}")
    assert [item["merchantId"] for item in rest["items"]] == [evm.id]
    for query in ("q=a%00b", f"q={'a' * 201}", "q=a&cursor=next"):
        assert (await archive.admin("GET", f"/merchants?{query}"))[0] == 400, query
    _, page = await tollway(archive, "merchants", "list", "--search", f"amber {word}", "--json")
    assert [item["merchantId"] for item in page["items"]] == [solana.id]
