"""Channels, deposits and keys in each of their states."""

from datetime import UTC, datetime, timedelta

from coincurve import PrivateKey
from msgspec.structs import replace

from tests.ecosystem.console.browsing import MARKUP
from tests.ecosystem.console.seeding import hex_of
from tests.support.world import ARBITRUM, BASE, STELLAR
from tollway.chains.evm.schemes.batch.authorizers import authorizer
from tollway.config.connections import Database
from tollway.messages.calls import Payment
from tollway.saga.channels.calls import CallStatus, Claim, Deposit, new_call
from tollway.saga.channels.contract import ChannelConfig, ChannelState, Voucher
from tollway.saga.channels.records import Channel, FinalClaim
from tollway.store.channels import authorizers, calls, channels, claims
from tollway.store.database import open_database

OLD_KEY, NEW_KEY = (PrivateKey.from_int(n).public_key.format().hex() for n in (11, 12))
PAYER, SIGNATURE = "0x" + "b7" * 20, b"the buyer's signature"
CHANNELS, DEPOSITS = 54, 53
WITHDRAWING = f"0x{hex_of('channel 0')}"
CLAIM = f"stl_{hex_of('s41')[:32]}"
FORMER_TREASURY = "0x" + "7e" * 20
OPEN_DEPOSIT = f"0x{hex_of('deposit 1')}:0:@{FORMER_TREASURY}"
FORMER_GAS_KEY = "0x" + "6a" * 20


async def add(world):
    merchant = await world.seller(ARBITRUM, name=f"Channels {MARKUP}")
    async with open_database(Database(url=world.stack.database), "samples") as database:
        await add_channels(database, world.chains[BASE].network, merchant.id)
        await add_deposits(database, world.chains[STELLAR].network)
        sql = "INSERT INTO gas_keys (network, address, is_listed) VALUES ($1, $2, false)"
        await database.execute(sql, BASE, FORMER_GAS_KEY)


async def add_channels(database, network, merchant_id):
    """The newest is being withdrawn. Three of the others are empty, and two have the old key."""
    await authorizers.publish(database, network.id, [NEW_KEY, OLD_KEY])
    now = datetime.now(UTC)

    def channel(number):
        config = ChannelConfig(
            payer=PAYER if number < 2 else f"0x{hex_of(f'payer {number}')[:40]}",
            payer_authorizer="0x" + "00" * 20,
            receiver=network.treasury,
            receiver_authorizer=authorizer(OLD_KEY if number in (4, 5) else NEW_KEY, merchant_id),
            token=network.usdc,
            withdraw_delay=86_400,
            salt=bytes(32),
        )
        balance = 1_250_000 if number in (1, 2, 3) else 5_000_000
        return Channel(
            id=f"0x{hex_of(f'channel {number}')}",
            network=network.id,
            merchant_id=merchant_id,
            config=config,
            direct=False,
            created_at=now - timedelta(hours=number + 1),
            active_at=now,
            due_at=now,
            read_at=now,
            state=ChannelState(balance=balance, claimed=1_250_000),
            credited=1_250_000,
            voucher=Voucher(2_000_000, SIGNATURE),
            charged=1_750_001,
        )

    first, *others = map(channel, range(CHANNELS))
    leaving = replace(first.state, withdrawing=3_750_000, withdrawal_started=int(now.timestamp()))
    first = replace(first, state=leaving)
    await channels.put(database, [first, *others])

    def payment(identity, amount):
        parties = {"payer": PAYER, "pay_to": network.treasury, "authorization": b""}
        return Payment(network=network.id, identity=identity, amount=amount, **parties)

    funding = Deposit(channel_id=first.id, payment=payment("deposit", 5_000_000))
    funded = new_call(network.id, merchant_id, funding, first.created_at)
    claiming = new_call(network.id, merchant_id, Claim(rows=(first.best_row,)), now)
    await calls.put(
        database,
        replace(funded, status=CallStatus.FINAL, due_at=None, tx_hash=f"0x{hex_of('funded')}"),
        replace(claiming, reason=f"the node said {MARKUP}"),
    )
    final = FinalClaim(
        settlement_id=CLAIM,
        channel_id=first.id,
        payment=payment("claim", 1_250_000),
        tx_hash=f"0x{hex_of('claimed')}",
    )
    async with database.transaction() as connection:
        await claims.add(connection, first, final)
    await database.execute("UPDATE channel_claims SET is_settlement = true")


async def add_deposits(database, stellar):
    """The second newest is the operator's own, and the third is on Stellar. The rest are open."""
    sql = """INSERT INTO movements (network, event_id, tx_hash, amount, counterparty, booked,
                                    booked_as, seen_at)
             SELECT CASE n WHEN 3 THEN $3 ELSE $2 END, hash || ':0:@' || treasury, hash, 12500000,
                    sender, 12500000, CASE n WHEN 2 THEN 'kept' ELSE 'deposit' END,
                    now() - n * interval '5 minutes'
             FROM generate_series(1, $1) n, LATERAL (
                 SELECT '0x' || repeat(md5('deposit ' || n), 2) AS hash,
                        CASE n WHEN 3 THEN $4 ELSE $5 END AS treasury,
                        CASE n WHEN 3 THEN $4 ELSE $6 END AS sender) each"""
    await database.execute(sql, DEPOSITS, BASE, STELLAR, stellar.treasury, FORMER_TREASURY, PAYER)
