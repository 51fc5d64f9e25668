"""What an account can spend on fees, once its reserve and its offers are set aside."""

from types import SimpleNamespace

import pytest
from stellar_sdk import xdr

from tests.chains.stellar.test_sending import PAYOUT
from tests.support.stellar_model import CHANNELS, LUMEN, OTHER, TREASURY
from tollway.chains.ports import Refusal, Unavailable, Void
from tollway.chains.stellar.transactions import MIN_BID
from tollway.devnet.stellar.operations import USUAL_RESOURCE_FEE
from tollway.operations.networks import Chains

CHANNEL = CHANNELS[0]
FEE = MIN_BID + USUAL_RESOURCE_FEE
# Subentries, entries that it sponsors, its own that are sponsored, XLM on offer; and what it keeps.
ACCOUNTS = pytest.mark.parametrize(
    ("shape", "kept"),
    [
        ((0, 0, 0, 0), LUMEN),
        ((3, 0, 0, 0), 5 * LUMEN // 2),
        ((1, 4, 0, 0), 7 * LUMEN // 2),
        ((1, 0, 3, 0), 0),
        ((1, 0, 0, 9 * LUMEN), 21 * LUMEN // 2),
    ],
    ids=["plain", "subentries", "sponsoring", "sponsored", "selling"],
)


def set_account(model, key, balance, sub_entries=0, sponsoring=0, sponsored=0, selling=0):
    changes = model.ledger.changes()
    account = changes.account(key.public_key)
    second = xdr.AccountEntryExtensionV2(
        xdr.Uint32(sponsored), xdr.Uint32(sponsoring), [], xdr.AccountEntryExtensionV2Ext(0)
    )
    offers = xdr.Liabilities(buying=xdr.Int64(LUMEN), selling=xdr.Int64(selling))
    first = xdr.AccountEntryExtensionV1(offers, xdr.AccountEntryExtensionV1Ext(2, second))
    account.balance, account.num_sub_entries = xdr.Int64(balance), xdr.Uint32(sub_entries)
    account.ext = xdr.AccountEntryExt(1, first)
    changes.put_account(account)
    changes.commit()


@ACCOUNTS
async def test_the_gas_balance_is_what_can_be_spent(model, shape, kept):
    for spare, shown in [(LUMEN, LUMEN), (FEE - 1, 0), (0, 0)]:
        set_account(model, CHANNEL, kept + spare, *shape)

        assert await model.treasury.gas_balance(CHANNEL.public_key) == shown


async def test_the_gateway_takes_payments_only_while_a_channel_can_pay(model):
    async def check_source():
        settings = SimpleNamespace(networks={model.network.id: model.network})
        await Chains(settings, lambda _: model.rpc, model.clock).check_source(model.network.id)

    for channel in CHANNELS[:-1]:
        set_account(model, channel, LUMEN)
    await check_source()
    set_account(model, CHANNELS[-1], LUMEN + FEE - 1)

    with pytest.raises(Refusal, match="facilitator_out_of_gas"):
        await check_source()


@ACCOUNTS
async def test_the_sender_and_the_chain_stop_at_the_same_stroop(model, shape, kept):
    model.configure(gas=[CHANNEL])
    set_account(model, CHANNEL, kept + 2 * FEE, *shape)
    assert await model.land(PAYOUT)
    last = await model.sign(PAYOUT)
    changes = model.ledger.changes()
    account = changes.account(CHANNEL.public_key)
    account.balance.int64 -= 1
    changes.put_account(account)
    changes.commit()

    assert await model.chain.broadcast([last.signed]) == {
        last.signed.tx_hash: "txINSUFFICIENT_BALANCE"
    }
    with pytest.raises(Unavailable, match="above its reserve"):
        await model.sign(PAYOUT)


async def test_a_call_that_no_channel_can_pay_for_holds_up_no_cheaper_one(model):
    for channel in CHANNELS:
        set_account(model, channel, LUMEN + FEE * (channel is CHANNEL))
    wanted = {"mint": model.mint(OTHER.public_key), "payout": PAYOUT}

    mint, payout = await model.chain.sign(
        [await model.chain.prepare(*each) for each in wanted.items()], {}
    )

    assert (mint, payout.signer) == (None, CHANNEL.public_key)


async def test_xlm_that_arrives_by_no_transaction_stops_nothing(model):
    start = (await model.treasury.opening()).cursor
    paid, lost = await model.land(PAYOUT), await model.sign(PAYOUT)
    model.close(7)
    for each in (TREASURY, *CHANNELS):
        set_account(model, each, 1_000 * LUMEN, sub_entries=1)

    assert isinstance(await model.status(lost), Void)
    assert (await model.treasury.signings(start)).tx_hashes == [paid.tx_hash]
    assert (await model.treasury.history(start)).balance == await model.balance(TREASURY)
