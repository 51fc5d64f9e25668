"""What every wallet must hold, from what sellers were told and were quoted, against the chains."""

from collections import Counter

from tests.support.spares import table_of


async def balances(world, traffic):
    wallets = [(seller.network, seller.wallet) for seller in traffic.sellers]
    for network, chain in world.chains.items():
        buyers = map(chain.local.address_of, chain.genesis.buyer_keys)
        wallets += [(network, wallet) for wallet in (*buyers, chain.genesis.treasury)]
    held = {(n, wallet): await world.chains[n].balance(wallet) for n, wallet in wallets}
    for network, chain in world.chains.items():
        table, first = table_of(world, network), chain.genesis.treasury
        listed = {
            table["treasury"],
            *(each["address"] for each in table.get("otherTreasuries", ())),
        }
        # One that replaces the first is counted with it.
        for later in listed - {first}:
            held[network, first] += await chain.balance(later)
    return held


async def expected_changes(world, traffic):
    changes, pools = Counter(), Counter()

    def deliver(source, seller, left_treasury, arrived):
        changes[source, world.chains[source].genesis.treasury] -= left_treasury
        changes[seller.network, seller.wallet] += arrived

    def units(network):
        return world.chains[network].network.units_per_millionth

    for payment in traffic.paid:
        seller, source = payment.seller, payment.network
        changes[source, payment.payer] -= payment.amount
        if seller in traffic.direct:
            changes[source, seller.wallet] += payment.amount
            continue
        changes[source, world.chains[source].genesis.treasury] += payment.amount
        quote = await world.quote(source, seller.network, payment.amount)
        if seller in traffic.immediate:
            arrived = int(quote["sellerReceives"])
            deliver(source, seller, arrived * units(source) // units(seller.network), arrived)
        else:
            pools[seller.id, source] += payment.amount - int(quote["pullFee"])

    # How the batches fell is Tollway's choice. Their number and their dust are all that is taken
    # from its database, and the dust is bounded here.
    for seller in traffic.batching:
        for source in world.chains:
            [[batches, dust]] = await world.sql(
                """SELECT count(*), coalesce(sum(dust_out - dust_in), 0)::bigint FROM payouts
                   WHERE merchant_id = $1 AND network = $2 AND state = 'settled'""",
                *(seller.id, source),
            )
            assert 0 <= dust <= (units(source) - 1) * batches
            fee = int((await world.quote(source, seller.network, 10**7))["payoutFee"])
            left = pools[seller.id, source] - batches * fee - dust
            deliver(source, seller, left, left * units(seller.network) // units(source))
    return changes


async def differences(world, traffic, before):
    changes, after = await expected_changes(world, traffic), await balances(world, traffic)
    due = {account: held + changes[account] for account, held in before.items()}
    return [f"{at} holds {after[at]}, not {due[at]}" for at in due if after[at] != due[at]]


async def unheard_events(world, traffic):
    """Each sale and each payout must reach its seller under one id, however often it is sent."""
    due = Counter((p.seller.id, "settlement.settled", p.id) for p in traffic.paid)
    for kind, table, state in (
        ("payout.paid", "payouts", "settled"),
        ("settlement.refunded", "settlements", "refunded"),
    ):
        query = f"SELECT merchant_id, id FROM {table} WHERE state = $1 AND merchant_id IS NOT NULL"
        rows = await world.sql(query, state)
        due.update((merchant_id, kind, id) for merchant_id, id in rows)
    heard = Counter(
        (seller_id, e["type"], e["data"]["payoutId" if "payout" in e["type"] else "settlementId"])
        for seller_id, receiver in traffic.receivers.items()
        for e in receiver.events()
        if e["type"] != "settlement.failed"
    )
    return [f"{e} was heard under {heard[e]} ids" for e in due | heard if heard[e] != due[e]]
