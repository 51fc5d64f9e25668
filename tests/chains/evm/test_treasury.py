import pytest
import rlp
from eth_account import Account
from eth_hash.auto import keccak
from msgspec.structs import replace

from tests.chains.evm.bench import FINAL_DEPTH, FUNDS, new_address
from tests.support import evm_rules
from tests.support.rpc_proxy import answering, result
from tollway.chains.evm.addresses import from_bytes
from tollway.chains.evm.node import NodeBehind
from tollway.chains.evm.treasury.cursor import Cursor
from tollway.chains.ports import Misconfigured, Outflow, Unavailable
from tollway.chains.rpc import JsonRpc
from tollway.devnet.evm.calls import OWNER
from tollway.devnet.evm.genesis import address_of
from tollway.messages.calls import Transfer
from tollway.operations.treasury.replacement import why_unfit

NODES = {
    "plain": list,
    "pruned": lambda: [evm_rules.pruned(states_kept=1)],
    "short ranges": lambda: [evm_rules.log_range_cap(7)],
    "short ranges, as a throttle": lambda: [evm_rules.log_range_cap(7, code=-32005)],
    "pruned, short ranges": lambda: [evm_rules.pruned(states_kept=1), evm_rules.log_range_cap(7)],
}


@pytest.fixture(params=NODES)
def any_node(request, bench):
    bench.proxy.rules += NODES[request.param]()


async def by_treasury(bench, signature, *arguments):
    return await bench.as_key(bench.keys.treasury, bench.token(signature, *arguments))


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ({"id": "eip155:1"}, "serves chain 84532"),
        ({"eip712_name": "USD Coin"}, "eip712Name"),
        ({"usdc": OWNER}, "check usdc"),
        ({"domain": 3}, "CCTP domain 6"),
        ({"message_transmitter": OWNER}, "messageTransmitter"),
        ({"token_messenger": OWNER}, "tokenMessenger"),
    ],
    ids=str,
)
async def test_a_wrong_setting_is_named(bench, wrong, named):
    bench.configure(**wrong)

    with pytest.raises(Misconfigured, match=named):
        await bench.treasury.check()


async def test_every_url_is_checked_and_one_that_is_down_is_excused(bench):
    bench.proxy.down = True
    with pytest.raises(Unavailable):
        await bench.treasury.check()

    bench.rpc = JsonRpc(bench.http, bench.network.id, [bench.running.url, bench.proxy.url], 30)
    bench.restart()
    await bench.treasury.check()

    bench.proxy.reset()
    bench.proxy.rules.append(answering("eth_chainId", result("0x1")))
    with pytest.raises(Misconfigured, match=r"rpcUrls\[1\] serves chain 1,"):
        await bench.treasury.check()


@pytest.mark.usefixtures("any_node")
async def test_history_misses_nothing_and_keeps_the_unconfirmed_apart(bench):
    await bench.deposit(1)
    opening = await bench.treasury.opening()
    assert (opening.balance, [m.amount for m in opening.unconfirmed]) == (FUNDS, [1])
    for amount in (2, 0, 3):
        await bench.deposit(amount)
        await bench.mine(6)
    await by_treasury(bench, "transfer(address,uint256)", bench.network.treasury, 50)
    await by_treasury(bench, "transfer(address,uint256)", bench.buyer, 4)
    await bench.mine(FINAL_DEPTH)
    await bench.deposit(5)

    history = await bench.history_since(opening.cursor)

    assert [m.amount for m in history.movements] == [1, 2, 3, -4]
    assert {m.counterparty for m in history.movements} == {bench.buyer}
    assert (history.balance, [m.amount for m in history.unconfirmed]) == (FUNDS + 2, [5])


@pytest.mark.parametrize("span", [2000, 2])
async def test_logs_that_a_node_left_out_are_read_from_receipts(bench, span):
    bench.configure(log_span_blocks=span)
    opening = await bench.treasury.opening()
    await bench.deposit(7)
    await bench.mine(FINAL_DEPTH + 2)
    await bench.deposit(8)
    truth = await bench.history_since(opening.cursor)

    bench.proxy.rules.append(answering("eth_getLogs", result([])))

    assert [m.amount for m in (*truth.movements, *truth.unconfirmed)] == [7, 8]
    assert await bench.history_since(opening.cursor) == truth
    assert (await bench.treasury.opening()).balance == FUNDS + 7


@pytest.mark.parametrize("kind", ["history", "signings"])
async def test_a_cursor_never_passes_blocks_that_the_node_asked_for_logs_lacks(bench, kind):
    opening = await bench.treasury.opening()
    lagging = evm_rules.stuck_at(await bench.height())
    await by_treasury(bench, "approve(address,uint256)", OWNER, 1)
    await bench.mine(FINAL_DEPTH)

    seen = []

    async def behind_a_balancer(call, forward):
        """Every request after those for the head and the final block meets the laggard."""
        seen.append(call)
        return await (lagging(call, forward) if len(seen) > 3 else forward(call))

    with bench.proxy.using(behind_a_balancer), pytest.raises(NodeBehind):
        await getattr(bench.treasury, kind)(opening.cursor)


async def test_a_balance_that_no_transfer_explains_is_reported_as_it_is(bench):
    opening = await bench.treasury.opening()
    block, balance, nonces = opening.cursor.split(":")
    await bench.mine()

    history = await bench.history_since(f"{block}:{int(balance) + 5}:{nonces}")

    assert (history.balance, history.movements) == (FUNDS, [])


@pytest.mark.usefixtures("any_node")
async def test_all_that_the_treasurys_key_authorized_is_found_and_nothing_else(bench):
    treasury, pull = bench.network.treasury, "transferFrom(address,address,uint256)"
    await bench.as_key(bench.keys.treasury, {"to": OWNER})
    await bench.mine(FINAL_DEPTH)
    opening = await bench.treasury.opening()
    delegation = {"chainId": 0, "address": new_address(), "nonce": 6}
    delegations = [Account.sign_authorization(delegation, bench.keys.treasury)]

    signed = [
        await by_treasury(bench, "transfer(address,uint256)", OWNER, 5),
        await by_treasury(bench, "transfer(address,uint256)", OWNER, 2 * FUNDS),
        await by_treasury(bench, "approve(address,uint256)", OWNER, 9),
        await bench.as_owner(pull, treasury, OWNER, 9),
        await bench.as_key(bench.keys.treasury, {"to": OWNER, "value": 1}),
        await by_treasury(bench, "transfer(address,uint256)", OWNER, 0),
        await bench.as_key(bench.buyer_key, {"to": OWNER}, authorizationList=delegations),
    ]
    await bench.as_key(bench.buyer_key, bench.token(pull, treasury, new_address(), 0))
    await bench.deposit(1)
    await bench.mine(FINAL_DEPTH)
    not_final = await bench.as_key(bench.keys.treasury, {"to": OWNER})

    signings = await bench.signings_since(opening.cursor)
    assert signings.tx_hashes == signed
    await bench.mine(FINAL_DEPTH)
    assert (await bench.signings_since(signings.cursor)).tx_hashes == [not_final]


@pytest.mark.usefixtures("any_node")
async def test_a_delegation_that_the_chain_skips_hides_no_later_transaction(bench):
    opening, key = await bench.treasury.opening(), bench.keys.treasury
    skipped = [{"chainId": 0, "nonce": 10**9}, {"chainId": 1, "nonce": 0}]
    delegations = [Account.sign_authorization(d | {"address": OWNER}, key) for d in skipped]
    await bench.as_key(bench.buyer_key, {"to": OWNER}, authorizationList=delegations)
    later = await bench.as_key(key, {"to": OWNER})
    await bench.mine(FINAL_DEPTH)

    signings = await bench.signings_since(opening.cursor)

    assert signings.tx_hashes[-1] == later
    assert Cursor.parse(signings.cursor).nonces_used == await bench.count(address_of(key)) == 1


async def test_an_account_that_has_delegated_is_unfit_to_be_a_treasury(bench):
    assert await why_unfit(bench.network, bench.rpc, FUNDS) is None
    assert "raise its limit" in await why_unfit(bench.network, bench.rpc, 2**256)
    delegation = {"chainId": 0, "address": new_address(), "nonce": 0}
    delegations = [Account.sign_authorization(delegation, bench.keys.treasury)]
    await bench.as_key(bench.buyer_key, {"to": OWNER}, authorizationList=delegations)

    assert "it has code" in await why_unfit(bench.network, bench.rpc, FUNDS)


async def inflows_from_wallets(bench, opening):
    await bench.mine(FINAL_DEPTH)
    bench.restart()
    inflows = (await bench.history_since(opening.cursor)).movements
    return [(await bench.treasury.origin(inflow)).is_from_wallet for inflow in inflows]


async def test_a_forwarder_that_has_destroyed_itself_is_not_taken_for_a_wallet(bench):
    opening, treasury = await bench.treasury.opening(), bench.network.treasury
    data = bytes.fromhex(bench.token("transfer(address,uint256)", treasury, 5)["data"][2:])
    # Its constructor stores the calldata, calls USDC, and ends with SELFDESTRUCT.
    words = [data[at : at + 32].ljust(32, b"\0").hex() for at in (0, 32, 64)]
    stores = "".join(f"7f{word}60{32 * n:02x}52" for n, word in enumerate(words))
    code = f"0x{stores}5f5f60445f5f73{bench.network.usdc[2:]}5af133ff"
    deployer = bytes.fromhex(bench.buyer[2:])
    forwarder = from_bytes(keccak(rlp.encode([deployer, await bench.count(bench.buyer)])))
    await bench.as_owner("mint(address,uint256)", forwarder, 5)

    await bench.as_key(bench.buyer_key, {"data": code})
    await bench.as_key(bench.buyer_key, bench.token("approve(address,uint256)", OWNER, 6))
    await bench.as_owner("transferFrom(address,address,uint256)", bench.buyer, treasury, 6)

    assert await inflows_from_wallets(bench, opening) == [False, True]


async def test_a_sender_that_signed_nothing_on_this_rollup_is_not_taken_for_a_wallet(bench):
    async def as_from_ethereum(call, forward):
        reply = await forward(call)
        if call["method"] == "eth_getTransactionReceipt":
            reply["result"]["type"] = "0x7e"
        return reply

    opening = await bench.treasury.opening()
    await bench.deposit(5)

    assert await inflows_from_wallets(bench, opening) == [True]
    with bench.proxy.using(as_from_ethereum):
        assert await inflows_from_wallets(bench, opening) == [False]


@pytest.mark.usefixtures("any_node")
async def test_a_treasury_with_a_past_starts_from_its_opening(bench):
    await bench.as_key(bench.keys.treasury, {"to": OWNER})
    await bench.mine(FINAL_DEPTH)

    bench.next_slots[bench.network.treasury] = (await bench.treasury.opening()).next_slot

    assert (await bench.land(Transfer(recipient=new_address(), amount=5))).amount == 5


async def test_the_nonce_reveals_a_payout_that_the_logs_left_out(bench):
    opening = await bench.treasury.opening()
    proof = await bench.land(Transfer(recipient=new_address(), amount=5))

    bench.proxy.rules.append(answering("eth_getLogs", result([])))

    assert (await bench.signings_since(opening.cursor)).tx_hashes == [proof.tx_hash]


async def test_an_outflow_is_told_only_when_final(bench):
    transfer = Transfer(recipient=new_address(), amount=5)
    reverted = await by_treasury(bench, "transfer(address,uint256)", OWNER, 2 * FUNDS)
    paid = await by_treasury(bench, "transfer(address,uint256)", transfer.recipient, 5)
    assert await bench.treasury.outflow(paid) is None
    assert await bench.treasury.prove(paid, transfer) is None

    await bench.mine(FINAL_DEPTH)

    assert await bench.treasury.outflow(reverted) == Outflow(amount=0, slot=0)
    expected = Outflow(amount=5, recipient=transfer.recipient, slot=1)
    assert await bench.treasury.outflow(f" {paid.upper()}\n") == expected
    assert await bench.treasury.outflow("nonsense") is None
    assert await bench.treasury.prove(paid, replace(transfer, amount=4)) is None
