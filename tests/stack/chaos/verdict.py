"""What every wallet must hold, from what sellers were told and were quoted, against the chains."""

from collections import Counter

from tests.support.spares import table_of
from tollway.devnet.evm.scheme_contracts import CHANNELS


async def balances(world, traffic):
    wallets = [(seller.network, seller.wallet) for seller in traffic.sellers]
    wallets += [(network, CHANNELS) for network in traffic.permits]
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


async def expected_changes(world, traffic, channels):
    """As they must be once every withdrawal is finished, which empties the channel contract."""
    changes, pools = Counter(), Counter()

    def deliver(source, seller, left_treasury, arrived):
        changes[source, world.chains[source].genesis.treasury] -= left_treasury
        changes[seller.network, seller.wallet] += arrived

    def units(network):
        return world.chains[network].network.units_per_millionth

    sales = [(payment.seller, payment.network, payment.amount) for payment in traffic.paid]
    for payment in traffic.paid:
        changes[payment.network, payment.payer] -= payment.amount
    for account in channels.accounts:
        changes[account.network, account.payer] -= account.served
        # Each claim bears fees, and the chain says how they fell.
        claims = await account.claims_on_chain()
        assert sum(claims) == account.served, f"{account.id}: {claims} for {account.served}"
        sales += [(account.seller, account.network, amount) for amount in claims]

    for seller, source, amount in sales:
        if seller in traffic.direct:
            changes[source, seller.wallet] += amount
            continue
        changes[source, world.chains[source].genesis.treasury] += amount
        quote = await world.quote(source, seller.network, amount)
        if seller in traffic.immediate and (arrived := int(quote["sellerReceives"])):
            deliver(source, seller, arrived * units(source) // units(seller.network), arrived)
        else:
            pools[seller.id, source] += amount - min(int(quote["pullFee"]), amount // 2)

    # How the batches fell is Tollway's choice. Their number and their dust are all that is taken
    # from its database, and the dust is bounded here. One that is too small for its fee bears none.
    for seller in traffic.immediate + traffic.batching:
        for source in world.chains:
            fee = int((await world.quote(source, seller.network, 10**7))["payoutFee"])
            [[batches, dust]] = await world.sql(
                """SELECT count(*) FILTER (WHERE gross - member_fees > $3),
                          coalesce(sum(dust_out - dust_in), 0)::bigint
                   FROM payouts p WHERE merchant_id = $1 AND network = $2 AND state = 'settled'
                     AND ($4 OR id IN (SELECT payout_id FROM settlements
                                       WHERE payout_fee IS NULL))""",
                *(seller.id, source, fee, seller in traffic.batching),
            )
            assert 0 <= dust <= (units(source) - 1) * batches
            left = pools[seller.id, source] - batches * fee - dust
            deliver(source, seller, left, left * units(seller.network) // units(source))
    return changes


def differences(before, changes, after):
    due = {account: held + changes[account] for account, held in before.items()}
    return [f"{at} holds {after[at]}, not {due[at]}" for at in due if after[at] != due[at]]


async def unheard_events(world, traffic, channels):
    """Each must reach its seller under one id, however often it is sent."""
    due = Counter((p.seller.id, "settlement.settled", p.id) for p in traffic.paid)
    for account in channels.accounts:
        query = "SELECT settlement_id FROM channel_claims WHERE channel_id = $1"
        claims = await world.sql(query, account.id)
        due.update((account.seller.id, "settlement.settled", id) for [id] in claims)
        due[account.seller.id, "channel.withdrawal_started", account.id] += account.has_withdrawn
    for kind, table, state in (
        ("payout.paid", "payouts", "settled"),
        ("settlement.refunded", "settlements", "refunded"),
    ):
        query = f"SELECT merchant_id, id FROM {table} WHERE state = $1 AND merchant_id IS NOT NULL"
        rows = await world.sql(query, state)
        due.update((merchant_id, kind, id) for merchant_id, id in rows)
    heard = Counter(
        (seller_id, e["type"], e["data"][e["type"].partition(".")[0] + "Id"])
        for seller_id, receiver in traffic.receivers.items()
        for e in receiver.events()
        if e["type"] != "settlement.failed"
    )
    return [f"{e} was heard under {heard[e]} ids" for e in due | heard if heard[e] != due[e]]
