"""Thirty days of traffic, written by SQL as real payments leave it. No money moves.

Settlement `n` has the id `settlement_id(n)`, and number 1 is the newest. seeding.sql says what
becomes of each. Merchant `k` is `mer_k`, and every fourth is paid in batches.
"""

from hashlib import md5
from itertools import product
from pathlib import Path

import msgspec
from solders.pubkey import Pubkey
from stellar_sdk import StrKey

from tests.support.world import ARBITRUM, BASE, NETWORKS, SOLANA, STELLAR
from tollway.chains.cctp import forwarded_target
from tollway.chains.evm import addresses as evm
from tollway.chains.families import known_networks
from tollway.chains.solana.derivation import token_account
from tollway.messages.calls import MintTarget

# No merchant is paid on Base, so the routes to it have no traffic.
SELLER_NETWORKS = (ARBITRUM, STELLAR, SOLANA)
PAYERS = 500
_WORDS = (
    "Amber Basalt Cedar Delta Ember Fjord Granite Harbour Indigo Juniper Kelp Lantern Meadow",
    "Weather Maps Search Translation Archive Charts Speech Images Tides Recipes Routes",
    "API Labs Works Data Cloud Studio Feed",
)
LARGE_TABLES = (
    *("settlements", "payouts", "payout_members", "journal", "attempts", "proofs"),
    *("ledger", "gas_ledger", "webhook_deliveries"),
)


def hex_of(word):
    return md5(word.encode()).hexdigest() * 2


def settlement_id(n):
    return f"stl_{hex_of(f's{n}')[:32]}"


def payout_id(lot):
    """A payment that is paid alone is its own lot. A batch's is the number of its newest member."""
    return f"pay_{hex_of(f'p{lot}')[:32]}"


def refund_id(n):
    return f"ref_{hex_of(f'r{n}')[:32]}"


def api_key(k):
    return f"key-of-mer_{k}"


# It has a third of all payments, and the payout has a tenth of them, up to the most allowed.
LARGEST_MERCHANT = "mer_0"
LARGEST_PAYOUT = payout_id(0)


def address_of(network, word):
    key = bytes.fromhex(hex_of(word)[:32] + hex_of(f"{word}'")[:32])
    if network == SOLANA:
        return str(Pubkey(key))
    return StrKey.encode_ed25519_public_key(key) if network == STELLAR else evm.from_bytes(key[:20])


def payer_of(n, network):
    return address_of(network, f"payer{n % PAYERS}")


def _target(network, wallet):
    facts = known_networks()[network]
    if network == STELLAR:
        return forwarded_target(facts["forwarder"], wallet)
    if network == SOLANA:
        tokens = token_account(Pubkey.from_string(wallet), Pubkey.from_string(facts["usdc"]))
        return MintTarget(recipient=bytes(tokens))
    return MintTarget(recipient=evm.padded(wallet))


def _shops(count):
    words = [each.split() for each in _WORDS]
    for k in range(count):
        network = SELLER_NETWORKS[k % 3]
        wallet = address_of(network, f"wallet{k}")
        name = " ".join(each[k % len(each)] for each in words)
        yield k, name, network, wallet, msgspec.json.encode(_target(network, wallet)).decode()


def _chain(network, running):
    treasury, gas = address_of(network, "treasury"), address_of(network, "gas")
    if running:
        treasury, gas = running.genesis.treasury, running.genesis.gas_addresses[0]
    # A pull's gas in the coin's smallest unit, and the coin's price in millionths of a dollar.
    cost, price = {SOLANA: (10_001, 150 * 10**6), STELLAR: (23_100, 300_000)}.get(
        network, (2 * 10**11, 3000 * 10**6)
    )
    decimals, domain = 7 if network == STELLAR else 6, known_networks()[network]["domain"]
    return network, decimals, 10 ** (decimals - 6), domain, treasury, gas, cost, price


async def _give(connection, table, columns, rows):
    await connection.execute(f"CREATE TEMP TABLE {table} ({columns}) ON COMMIT DROP")
    await connection.copy_records_to_table(table, records=rows)
    await connection.execute(f"ANALYZE {table}")


async def _drop_indexes(connection):
    """Gives the statements that make them again."""
    pairs = await connection.fetch(
        """SELECT CASE WHEN c.oid IS NULL THEN format('DROP INDEX %s', indexrelid::regclass)
                  ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', indrelid::regclass, conname) END,
               CASE WHEN c.oid IS NULL THEN pg_get_indexdef(indexrelid)
                  ELSE format('ALTER TABLE %s ADD CONSTRAINT %I %s', indrelid::regclass, conname,
                              pg_get_constraintdef(c.oid)) END
           FROM pg_index LEFT JOIN pg_constraint c ON conindid = indexrelid
           WHERE indrelid::regclass::text = ANY($1) ORDER BY indexrelid""",
        LARGE_TABLES,
    )
    await connection.execute(";".join(drop for drop, _ in pairs))
    return ";".join(create for _, create in pairs)


async def seed(connection, count, merchants=200, chains=None):
    """With a stack's `chains`, the treasuries and gas keys are its own.

    Indexes are built afterwards, which is several times faster.
    """
    if merchants < 24:
        raise ValueError("the traffic needs 24 merchants or more")
    given = {
        "size": ("count int, merchants int, payers int", [(count, merchants, PAYERS)]),
        "shops": ("k int, name text, network text, wallet text, target jsonb", _shops(merchants)),
        "buyers": (
            "network text, seat int, payer text",
            ((network, k, payer_of(k, network)) for network, k in product(NETWORKS, range(PAYERS))),
        ),
        "chains": (
            """network text, decimals int, unit int, domain int, treasury text, gas text,
               pull_cost bigint, price bigint""",
            (_chain(network, (chains or {}).get(network)) for network in NETWORKS),
        ),
    }
    script = Path(__file__).with_suffix(".sql").read_text()
    async with connection.transaction():
        await connection.execute(
            """SET LOCAL work_mem = '512MB'; SET LOCAL maintenance_work_mem = '512MB';
               SET LOCAL jit = off"""
        )
        for table, (columns, rows) in given.items():
            await _give(connection, table, columns, rows)
        indexes = await _drop_indexes(connection)
        await connection.execute(
            script.format(BASE=BASE, ARBITRUM=ARBITRUM, SOLANA=SOLANA, STELLAR=STELLAR)
        )
        await connection.execute(indexes)
    await connection.execute("ANALYZE")
