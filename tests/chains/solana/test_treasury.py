import asyncio

import msgspec
import pytest
from solders.keypair import Keypair

from tests.support.solana_cluster import BUYER, TREASURY, USDC
from tests.support.solana_payloads import BURN
from tollway.chains.ports import Misconfigured, Outflow, Unavailable, Void
from tollway.chains.solana import adapter, treasury
from tollway.clock import wall_clock
from tollway.devnet.chains import SOLANA
from tollway.devnet.solana.faucet import mint_to
from tollway.devnet.solana.local import by_faucet, fund
from tollway.messages.calls import Transfer

REFUND = Transfer(recipient=str(BUYER.pubkey()), amount=700)


async def test_history_shows_every_movement_under_the_id_of_its_proof(cluster):
    opening = await cluster.treasury.opening()
    calls = {"pull": await cluster.pull(), "refund": REFUND, "burn": BURN}
    proofs = [(await cluster.make(key, call)).proof for key, call in calls.items()]
    await by_faucet(cluster.rpc, [mint_to(USDC, TREASURY.pubkey(), 3)])

    history = await cluster.treasury.history(opening.cursor)

    buyer, bridged_to = str(BUYER.pubkey()), BURN.target.recipient.hex()
    assert [(each.amount, each.counterparty) for each in history.movements] == [
        *((10_000, buyer), (-700, buyer), (-1_000_000, bridged_to), (3, str(USDC)))
    ]
    assert [each.event_id for each in history.movements[:3]] == [each.event_id for each in proofs]
    assert history.balance == cluster.usdc(TREASURY.pubkey())
    assert not (await cluster.treasury.history(history.cursor)).movements
    assert [await cluster.treasury.outflow(each.tx_hash) for each in proofs] == [
        Outflow(amount=0),
        Outflow(amount=700, recipient=buyer),
        Outflow(amount=1_000_000, recipient=bridged_to),
    ]
    assert await cluster.treasury.outflow("no hash") is None


async def test_pages_miss_nothing_and_repeat_nothing_even_in_a_crowded_slot(cluster, monkeypatch):
    monkeypatch.setattr(treasury, "PAGE", 4)
    cursor = signed_cursor = (await cluster.treasury.opening()).cursor
    sent = []
    for crowd in (1, 7, 2, 1, 1, 9, 3):
        attempts = [await cluster.signed(f"{len(sent) + n}", REFUND) for n in range(crowd)]
        await cluster.chain.broadcast([each.signed for each in attempts])
        sent += [each.signed.tx_hash for each in attempts]

    moved, signed, balance, pages = [], [], None, 0
    while balance is None:
        page = await cluster.treasury.history(cursor)
        signings = await cluster.treasury.signings(signed_cursor)
        cursor, balance, signed_cursor = page.cursor, page.balance, signings.cursor
        moved += [each.tx_hash for each in page.movements]
        signed += signings.tx_hashes
        pages += 1

    assert moved == signed == sent
    assert (pages, signings.caught_up) == (4, True)


@pytest.mark.parametrize(
    ("method", "distort"),
    [
        ("getSignaturesForAddress", lambda listed: listed[1:]),
        ("getTransaction", lambda receipt: None),
        ("getFirstAvailableBlock", lambda slot: slot + 50),
    ],
    ids=["index lags", "receipt missing", "pruned"],
)
@pytest.mark.parametrize("kind", ["history", "signings"])
async def test_a_cursor_does_not_move_past_a_gap(cluster, kind, method, distort):
    opening = await cluster.treasury.opening()
    await cluster.make("refund", REFUND)
    cluster.distortions[method] = distort

    with pytest.raises(Unavailable):
        await getattr(cluster.treasury, kind)(opening.cursor)


@pytest.mark.parametrize("kind", ["history", "signings"])
async def test_nor_past_a_gap_in_an_early_page(cluster, kind, monkeypatch):
    monkeypatch.setattr(treasury, "PAGE", 2)
    opening = await cluster.treasury.opening()
    first, *_ = [(await cluster.make(f"refund/{n}", REFUND)).proof.tx_hash for n in range(6)]
    cluster.distortions["getSignaturesForAddress"] = lambda listed: [
        entry for entry in listed if entry["signature"] != first
    ]

    with pytest.raises(Unavailable):
        await getattr(cluster.treasury, kind)(opening.cursor)


async def test_signings_hold_failures_but_no_stranger_who_names_the_treasury(cluster):
    opening = await cluster.treasury.opening()
    everything = Transfer(recipient=str(BUYER.pubkey()), amount=100_000_000)
    attempts = [await cluster.signed(key, everything) for key in ("lands", "fails")]
    statuses = [await cluster.send(each) for each in attempts]
    await fund(SOLANA, cluster.rpc, TREASURY.pubkey(), sol=1, usdc=1)

    signings = await cluster.treasury.signings(opening.cursor)

    assert [each.failure for each in statuses] == [None, "InsufficientFunds"]
    assert signings.tx_hashes == [each.signed.tx_hash for each in attempts]


@pytest.mark.parametrize("blocks_behind", [0, 200])
async def test_after_waiting_out_nothing_signed_before_can_land(cluster, blocks_behind):
    cluster.ledger.skip(1000, 0)
    started, now = cluster.ledger.height, wall_clock().replace(microsecond=0)
    attempt = await cluster.signed("refund", REFUND)

    def a_block_passes(result):
        cluster.ledger.skip(1, 0)
        return result | {k: result[k] - blocks_behind for k in ("absoluteSlot", "blockHeight")}

    def a_second_a_block(_):
        return int(now.timestamp()) + cluster.ledger.height - blocks_behind - started

    cluster.distortions |= {"getEpochInfo": a_block_passes, "getBlockTime": a_second_a_block}
    cluster.treasury = adapter.treasury(
        msgspec.structs.replace(cluster.network, block_seconds=1e-6), cluster.rpc, lambda: now
    )
    await asyncio.wait_for(cluster.treasury.wait_out(), 60)
    cluster.distortions.clear()

    assert isinstance(await cluster.send(attempt), Void)
    assert cluster.ledger.height - blocks_behind > attempt.signed.notes["lastValidBlockHeight"]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"id": "solana:5eykt4UsFv8P8NJdTREpY1vzqKqZKvdp"}, "serves solana:EtWT"),
        ({"usdc": str(Keypair().pubkey())}, "no mint"),
        ({"token_messenger": str(Keypair().pubkey())}, "no CCTP"),
        ({"domain": 6}, "is 5, not 6"),
        ({"lookup_table": str(USDC)}, "lookup-table"),
    ],
)
async def test_settings_that_the_chain_contradicts_are_named(cluster, change, complaint):
    await cluster.treasury.check()
    network = msgspec.structs.replace(cluster.network, **change)
    with pytest.raises(Misconfigured, match=complaint):
        await adapter.treasury(network, cluster.rpc, wall_clock).check()
