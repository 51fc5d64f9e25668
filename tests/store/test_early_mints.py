"""A payout that is attested before its burn is final, in the coordinator's and senders' stores."""

import pytest

from tests.store.rows import NOW, OTHER_NETWORK, at, committer_of, merchant, payout, signing
from tests.support.sagas import ATTESTED, PROOF
from tollway.chains.ports import History
from tollway.chains.sender.attempts import IS_HELD, End, Ending
from tollway.coordinator.events import EventHandler
from tollway.messages.calls import MintTarget
from tollway.messages.envelopes import Result
from tollway.messages.steps import Step
from tollway.saga.records import EARLY_MINT_VERSION, Inclusions, Phase
from tollway.saga.table import State

DEATH = [Ending("pay_1-1", End.VOID)]


@pytest.fixture
async def burner(store):
    await store.book().open(History(cursor="10", balance=0))
    await store.save(merchant())
    await store.put(
        payout(
            state=State.BURNING,
            seller_network=OTHER_NETWORK.id,
            target=MintTarget(recipient=bytes(32)),
            phase=Phase.WAITING,
            due_at=at(900),
            delivery=1,
            included=Inclusions(burn=PROOF, burned_at=NOW),
        )
    )
    journal = store.journal(treasury=True)
    assert await journal.append([signing(step=Step.BURN)]) == {}
    return journal


async def attest(store):
    result = Result(saga_id="pay_1", step=Step.ATTESTATION, delivery=1, outcome=ATTESTED)
    await EventHandler(committer_of(store)).handle(result)
    return await store.get("pay_1")


async def test_it_is_kept_from_older_releases_and_only_then_may_be_minted(store, burner):
    minter, mint = store.journal(), signing(step=Step.MINT, signer="gas", tx_hash="mint")
    assert await minter.append([mint]) == {"pay_1:mint": "its saga is not at this step"}

    stored = await attest(store)

    assert (stored.state, stored.version) == (State.MINTING_EARLY, EARLY_MINT_VERSION)
    assert (stored.attested, stored.included.burn) == (ATTESTED, PROOF)
    assert await minter.append([mint]) == {}


async def test_the_attestation_of_a_dead_burn_is_not_used(store, burner):
    await burner.conclude(DEATH, {}, NOW)

    assert (await attest(store)).state is State.BURNING


async def test_a_hold_stops_its_second_burn(store, burner):
    await attest(store)
    await burner.conclude(DEATH, {}, NOW)
    second = signing(step=Step.BURN, number=2, slot=1)

    await store.hold("mer_1")
    assert await burner.append([second]) == {"pay_1:burn": IS_HELD}
    await store.release("mer_1")
    assert await burner.append([second]) == {}
