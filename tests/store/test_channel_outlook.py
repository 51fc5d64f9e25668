"""Who can claim on a channel, which authorizer keys are needed, and counts that stop early."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.store.rows import merchant
from tests.store.stores import SqlStore
from tests.store.test_channel_views import CONFIG, channel, of
from tests.store.test_lost_payouts import HERE, SETTINGS
from tollway.operations.channel_outlook import Claimant, claimant_of
from tollway.operations.channels import ChannelQuery, Channels
from tollway.operations.rotation.authorizers import authorizer_views
from tollway.store.channels import authorizers, channels

NETWORK = SETTINGS.networks[HERE]
CONTRACT = SimpleNamespace(authorizer=lambda key, merchant_id: f"{key} of {merchant_id}")


def under(key, number=1, receiver=NETWORK.treasury, **changes):
    config = replace(CONFIG, receiver=receiver, receiver_authorizer=f"{key} of mer_1")
    return channel(number, config=config, **changes)


@pytest.fixture
async def sql(database):
    store = await SqlStore.emptied(database)
    await store.save(merchant(id="mer_1"))
    await authorizers.publish(database, HERE, ["gone"])
    await authorizers.publish(database, HERE, ["new", "old"])
    return store


@pytest.mark.parametrize(
    ("stored", "contract", "claimant"),
    [
        (under("old"), CONTRACT, Claimant.TOLLWAY),
        (under("new", receiver="wallet", direct=True), CONTRACT, Claimant.TOLLWAY),
        (under("own", receiver="wallet", direct=True), CONTRACT, Claimant.SELLER),
        (under("gone"), CONTRACT, Claimant.KEY_DROPPED),
        (under("new", receiver="unlisted"), CONTRACT, Claimant.TREASURY_LOST),
        (under("new"), None, Claimant.NOT_WATCHED),
    ],
)
async def test_who_can_claim(sql, stored, contract, claimant):
    await channels.put(sql.database, [stored])
    found = await of(Channels, sql).find(stored.id)
    assert await claimant_of(sql.database, found, NETWORK, contract) is claimant


async def test_a_key_is_not_called_unneeded_while_a_channel_is_uncounted(sql):
    spent = under("gone", 1, claimed=5000, credited=5000)
    await channels.put(sql.database, [spent, under("new", 2), under("new", 3), under("old", 4)])

    async def summaries(most, contract=CONTRACT):
        views = await authorizer_views(sql.database, HERE, contract, most)
        return {view.address: view.summary for view in views}

    assert "were not counted" in (await summaries(2))["old"]
    for most in (3, None):
        found = await summaries(most)
        assert found["old"].endswith("Still open: 1.")
        assert "no open channel needs it" in found["gone"]
    assert "no open channel is watched" in (await summaries(None, None))["new"]


async def test_counts_say_when_they_stop_and_miss_no_old_withdrawal(sql):
    await channels.put(sql.database, [under("new", 1, since=9), under("new", 2), under("new", 3)])
    query = ChannelQuery(status="empty")
    whole, cut = [await of(Channels, sql).counts(query, most) for most in (4, 2)]
    assert whole == {
        None: (3, True),
        "open": (2, True),
        "withdrawing": (1, True),
        "empty": (0, True),
    }
    assert cut == {
        None: (2, False),
        "open": (2, False),
        "withdrawing": (1, True),
        "empty": (0, False),
    }
