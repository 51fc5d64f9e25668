"""What the meter makes of a node's prices."""

import pytest
from msgspec.structs import replace

from tests.support.rpc_proxy import answering, result
from tollway.chains.evm import adapter
from tollway.chains.evm.meter import BYTES, DATA_FEE_ORACLE, GAS
from tollway.chains.ports import Unavailable

# Returns its argument times a thousand.
ORACLE = "0x6004356103e80260005260206000f3"


async def costs(bench, **changes):
    await bench.running.rpc.call("evm_mine")
    network = replace(bench.running.network, **{"max_fee_per_gas_wei": 7} | changes)
    return await adapter.meter(network, bench.rpc, bench.clock).costs()


async def test_an_op_stack_chains_data_fee_is_added_by_size(bench):
    without = await costs(bench)
    await bench.running.rpc.call("anvil_setCode", [DATA_FEE_ORACLE, ORACLE])
    try:
        with_oracle = await costs(bench)
    finally:
        await bench.running.rpc.call("anvil_setCode", [DATA_FEE_ORACLE, "0x"])

    assert list(without) == [7 * gas for gas in GAS]
    assert list(with_oracle) == [
        7 * gas + 1000 * size for gas, size in zip(GAS, BYTES, strict=True)
    ]


async def test_arbitrums_gas_for_posting_is_added_by_size(bench):
    # A plain send of the probe, and ten gas for each of its bytes.
    estimate = 21_000 + 1024 * (16 + 10)
    with bench.proxy.using(answering("eth_estimateGas", result(hex(estimate)))):
        measured = await costs(bench, charges_data_gas=True)

    assert measured.mint == pytest.approx(7 * (GAS.mint + 10 * BYTES.mint), rel=0.001)


async def test_a_node_that_stands_still_gives_no_cost(bench):
    with pytest.raises(Unavailable, match="s old"):
        await costs(bench, max_head_age_seconds=-1000)
