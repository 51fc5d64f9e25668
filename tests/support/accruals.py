"""Many payments in a pool, without the hours that pulling them would take."""

from tollway.devnet.evm.calls import call, transact

ROWS_PER_STATEMENT = 10_000


async def clone_accrual(world, payment, copies):
    """The copies have no pull on any chain, so the treasury lacks their money until `fund`."""
    for first in range(0, copies, ROWS_PER_STATEMENT):
        await world.sql(
            """WITH copies AS (
                   INSERT INTO settlements
                   SELECT copy.* FROM settlements s, generate_series($2::int, $3::int) n,
                       jsonb_populate_record(s, jsonb_build_object(
                           'id', 'stl_' || md5(s.id || n), 'pull_tx', '0x' || md5(n || s.id),
                           'created_at', s.created_at + n * interval '1 microsecond',
                           'pulled_at', s.pulled_at + n * interval '1 microsecond')) copy
                   WHERE s.id = $1 AND s.state = 'accruing' RETURNING id)
               INSERT INTO unrecorded (saga_id) SELECT id FROM copies""",
            *(payment.id, first + 1, min(first + ROWS_PER_STATEMENT, copies)),
        )


async def fund(world, network, amount):
    chain = world.chains[network]
    mint = call(chain.network.usdc, "mint(address,uint256)", chain.genesis.treasury, amount)
    await transact(chain.rpc, mint)
