from tests.chains.evm.bench import new_address
from tests.chains.rig import Rig
from tollway.chains.network import OtherTreasury
from tollway.chains.ports import Keys
from tollway.messages.calls import Pull


def calling_twice(token, size):
    """A contract's code that sends each half of its calldata to the token."""
    calls = (f"5f5f61{size:04x}61{start:04x}5f73{token[2:]}5af150" for start in (0, size))
    return "0x365f5f37" + "".join(calls)


async def test_a_strangers_transaction_that_pays_two_treasuries_proves_two_pulls(bench):
    spare, relay = new_address(), new_address()
    bench.configure(other_treasuries=(OtherTreasury(address=spare),))
    other = Rig(bench.running, network=bench.network.with_treasury(spare), keys=Keys())
    openings = [await rig.treasury.opening() for rig in (bench, other)]
    terms = [bench.terms(1000), bench.terms(2000, spare)]
    payloads = [await bench.payload(each) for each in terms]
    first, second = (bench.submission(payload)["data"][2:] for payload in payloads)
    code = calling_twice(bench.network.usdc, len(first) // 2)
    await bench.anvil.call("anvil_setCode", [relay, code])

    await bench.as_stranger({"to": relay, "data": f"0x{first}{second}", "gas": hex(400_000)})
    await bench.mine(50)
    other.restart()
    bench.restart()

    pulls = [Pull(await bench.verify(*each)) for each in zip(payloads, terms, strict=True)]
    proofs = [(await bench.chain.find(pull)).proof for pull in pulls]
    assert proofs[0].event_id != proofs[1].event_id
    for rig, opening, proof in zip((bench, other), openings, proofs, strict=True):
        [movement] = (await rig.history_since(opening.cursor)).movements
        assert (movement.event_id, movement.amount) == (proof.event_id, proof.amount)
