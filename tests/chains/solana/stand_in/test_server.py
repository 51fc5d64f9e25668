import json
from base64 import b64decode, b64encode

import aiohttp
import pytest
from solders.hash import Hash
from solders.instruction import Instruction
from solders.keypair import Keypair
from solders.message import MessageV0, MessageV1, TransactionConfig
from solders.rpc import responses
from solders.transaction import VersionedTransaction

from tests.support.solana_cluster import BUYER, GAS, PAYLOADS, USDC, mint_for
from tollway.chains.rpc import RpcError
from tollway.chains.solana import adapter
from tollway.chains.solana.addresses import MEMO, TOKEN, parse_address, token_account
from tollway.clock import wall_clock
from tollway.devnet.chains import SOLANA, local_chain
from tollway.messages.calls import Transfer

BASE64 = {"encoding": "base64"}
TRANSFER = Transfer(recipient=str(BUYER.pubkey()), amount=500)


def text(raw):
    return b64encode(bytes(raw)).decode()


def memo(blockhash, data=b"hello"):
    message = MessageV0.try_compile(GAS.pubkey(), [Instruction(MEMO, data, [])], [], blockhash)
    return VersionedTransaction(message, [GAS])


async def refusal(cluster, method, *params):
    with pytest.raises(RpcError) as error:
        await cluster.rpc.call(method, params)
    return error.value


async def test_it_refuses_what_a_real_node_refuses(cluster):
    blockhash = cluster.ledger.blockhash(cluster.ledger.height)
    forged = VersionedTransaction.populate(memo(blockhash).message, [BUYER.sign_message(b"")])
    await cluster.rpc.call("sendTransaction", [text(memo(blockhash)), BASE64])
    landed = len(cluster.ledger.records)

    for transaction, code, words in [
        (memo(blockhash, b"x" * 1100), -32602, "too large"),
        (forged, -32003, "signature verification"),
        (memo(Hash.default()), -32002, "BlockhashNotFound"),
        (memo(blockhash), -32002, "AlreadyProcessed"),
        (b"junk", -32602, "invalid transaction"),
    ]:
        error = await refusal(cluster, "sendTransaction", text(transaction), BASE64)
        assert (error.code, words in error.message) == (code, True)
        await cluster.rpc.batch(
            [("sendTransaction", [text(transaction), BASE64 | {"skipPreflight": True}])]
        )
    assert len(cluster.ledger.records) == landed

    signature = cluster.ledger.records[-1].signature
    assert (await refusal(cluster, "getTransaction", signature)).code == -32015
    assert (await refusal(cluster, "getBalance", "no address")).code == -32602
    assert (await refusal(cluster, "getSignatureStatuses", [signature] * 257)).code == -32602
    assert (await refusal(cluster, "_height", None)).code == -32601


async def test_the_open_block_shows_only_at_processed(cluster):
    cluster.holding = True
    attempt = await cluster.signed("payout/1", TRANSFER)
    await cluster.chain.broadcast([attempt.signed])
    account = str(token_account(BUYER.pubkey(), USDC))

    async def seen(commitment):
        reply = await cluster.rpc.call(
            "getTokenAccountBalance", [account, {"commitment": commitment}]
        )
        return int(reply["value"]["amount"]) - 10_000_000

    assert (await seen("processed"), await seen("finalized")) == (500, 0)
    assert await cluster.rpc.call("getSignaturesForAddress", [account]) == []
    cluster.holding = False
    assert await seen("finalized") == 500


async def test_old_statuses_are_found_only_by_a_search(cluster):
    signature = (await cluster.make("payout/1", TRANSFER)).proof.tx_hash
    await cluster.rpc.call("skipAhead", [400])

    recent = await cluster.rpc.call("getSignatureStatuses", [[signature]])
    searched = await cluster.rpc.call(
        "getSignatureStatuses", [[signature], {"searchTransactionHistory": True}]
    )

    assert recent["value"] == [None]
    assert searched["value"][0]["confirmationStatus"] == "finalized"


async def test_a_version_1_transaction_pays_its_priority_fee_and_can_be_read(cluster):
    [case] = [each for each in PAYLOADS["invalid"] if each["name"] == "transaction_v1"]
    message = VersionedTransaction.from_bytes(
        b64decode(case["paymentPayload"]["payload"]["transaction"])
    ).message
    config = TransactionConfig(priority_fee=10**9, compute_unit_limit=50_000)
    message = MessageV1(
        message.header,
        config,
        cluster.ledger.blockhash(cluster.ledger.height),
        message.account_keys,
        message.instructions,
    )
    opening, before = await cluster.treasury.opening(), cluster.lamports(GAS)

    raw = text(VersionedTransaction(message, [GAS, BUYER]))
    await cluster.rpc.call("sendTransaction", [raw, BASE64])

    assert before - cluster.lamports(GAS) == 10**9 + 10_000
    assert [m.amount for m in (await cluster.treasury.history(opening.cursor)).movements] == [
        10_000
    ]


async def test_solders_reads_every_reply_as_it_reads_a_real_node_s(cluster):
    """solana-py hands each reply to these parsers."""
    wallet = Keypair().pubkey()
    attempt = await cluster.signed("mint/1", mint_for(wallet))
    signature, raw = (await cluster.send(attempt)).proof.tx_hash, text(attempt.signed.raw)
    owner, account, mint = str(wallet), str(token_account(wallet, USDC)), str(USDC)
    slot, parsed = cluster.ledger.records[-1].slot, {"encoding": "jsonParsed"}
    versions = {"maxSupportedTransactionVersion": 0, "minContextSlot": None}
    message = VersionedTransaction.from_bytes(attempt.signed.raw).message
    requests = [
        ("getAccountInfo", "", [mint, BASE64]),
        ("getAccountInfo", "JsonParsed", [mint, parsed]),
        ("getMultipleAccounts", "", [[account, owner], BASE64]),
        ("getBalance", "", [owner]),
        ("getTokenAccountBalance", "", [account]),
        ("getTokenSupply", "", [mint]),
        ("getTokenAccountsByOwner", "", [owner, {"mint": mint}, BASE64]),
        ("getTokenAccountsByOwner", "JsonParsed", [owner, {"programId": str(TOKEN)}, parsed]),
        ("getProgramAccounts", "", [str(TOKEN), BASE64 | {"filters": [{"dataSize": 82}]}]),
        ("getMinimumBalanceForRentExemption", "", [165]),
        ("getFeeForMessage", "", [text(b"\x80" + bytes(message))]),
        ("isBlockhashValid", "", [str(message.recent_blockhash)]),
        ("simulateTransaction", "", [raw, BASE64 | {"replaceRecentBlockhash": True}]),
        ("requestAirdrop", "", [owner, 10**9]),
        ("getSignatureStatuses", "", [[signature]]),
        ("getSignaturesForAddress", "", [account]),
        ("getBlockTime", "", [slot]),
        ("getBlocks", "", [slot]),
        *(
            (method, "", [key, versions | {"encoding": encoding}])
            for method, key in (("getTransaction", signature), ("getBlock", slot))
            for encoding in ("json", "jsonParsed", "base64")
        ),
        *(
            (f"get{name}", "", [])
            for name in (
                *("Slot", "BlockHeight", "EpochInfo", "GenesisHash", "LatestBlockhash", "Health"),
                *("Version", "FirstAvailableBlock", "TransactionCount", "RecentPrioritizationFees"),
            )
        ),
    ]

    async with aiohttp.ClientSession() as http:
        for method, flavour, params in requests:
            body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            async with http.post(cluster.url, json=body) as response:
                reply = await response.text()
            parser = getattr(responses, f"{method[0].upper()}{method[1:]}{flavour}Resp")
            assert json.loads(reply)["result"], method
            assert isinstance(parser.from_json(reply), parser), method


async def test_the_chain_is_the_same_after_a_stop_and_a_start(tmp_path):
    async with local_chain(SOLANA, tmp_path) as chain:
        sender = adapter.chain(chain.network, chain.rpc, wall_clock, chain.keys)
        wallet = await chain.new_wallet()
        [signed] = await sender.sign(
            [await sender.prepare("1", mint_for(parse_address(wallet)))], {}
        )
        await sender.broadcast([signed])
        slot = await chain.local.height(chain.rpc)
        buyers = [chain.local.address_of(key) for key in chain.genesis.buyer_keys]

    async with local_chain(SOLANA, tmp_path) as chain:
        treasury = adapter.treasury(chain.network, chain.rpc, wall_clock)
        await treasury.check()
        error = await refusal(chain, "sendTransaction", text(signed.raw), BASE64)

        assert error.data["err"] in ("AlreadyProcessed", "BlockhashNotFound")
        assert await treasury.outflow(signed.tx_hash) is not None
        assert await chain.local.height(chain.rpc) > slot
        assert await chain.balance(wallet) == 1_000_000
        assert [await chain.balance(buyer) for buyer in buyers] == [10_000 * 10**6] * 10
