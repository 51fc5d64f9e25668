import pytest
from stellar_sdk import AccountMerge, Keypair, xdr

from tests.support.stellar_model import NOTRUST, OTHER, TREASURY


@pytest.mark.parametrize(
    ("source", "heir", "code"),
    [
        (TREASURY, OTHER, "HAS_SUB_ENTRIES"),
        (NOTRUST, NOTRUST, "MALFORMED"),
        (NOTRUST, Keypair.random(), "NO_ACCOUNT"),
    ],
    ids=["a trustline", "into itself", "no heir"],
)
async def test_a_merge_that_core_refuses_fails(model, source, heir, code):
    tx_hash = model.operate(source, AccountMerge(heir.public_key), status="FAILED")

    found = model.methods.call("getTransaction", {"hash": tx_hash})
    [operation] = xdr.TransactionResult.from_xdr(found["resultXdr"]).result.results
    assert operation.tr.account_merge_result.code.name == f"ACCOUNT_MERGE_{code}"


async def test_a_merge_ends_the_account_and_hands_on_its_lumens(model):
    names = [NOTRUST.public_key, OTHER.public_key]
    before = await model.client.node.accounts(names)

    model.operate(NOTRUST, AccountMerge(OTHER.public_key))

    [(name, heir)] = (await model.client.node.accounts(names)).items()
    assert name == OTHER.public_key
    assert heir.balance == sum(each.balance for each in before.values()) - model.ledger.going_bid
