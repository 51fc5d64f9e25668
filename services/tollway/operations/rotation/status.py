"""Reads every network's keys from the database and the settings."""

from collections.abc import Iterable, Mapping
from typing import Final

from tollway.chains.channel_ports import ChannelContract
from tollway.chains.network import Network
from tollway.operations.gas_keys import views_of
from tollway.operations.holds import LEAK_REASON
from tollway.operations.rotation.authorizers import authorizer_views
from tollway.operations.rotation.gas import gas_views
from tollway.operations.rotation.treasuries import treasury_views
from tollway.operations.rotation.views import NetworkKeys, Rotation
from tollway.store import gas_keys, holds, treasuries
from tollway.store.database import Queryable

# How many of a network's open channels a gateway looks at for one request.
MAX_CHANNELS_COUNTED: Final = 200


async def rotation_of(
    source: Queryable,
    networks: Iterable[Network],
    contracts: Mapping[str, ChannelContract],
    most_channels: int | None = MAX_CHANNELS_COUNTED,
) -> Rotation:
    """The contracts only derive addresses. A network without `authorizerKeys` has none."""
    rosters = await treasuries.rosters(source, networks)
    held = {h.subject for h in await holds.of_subjects(source, rosters) if h.reason == LEAK_REASON}
    items = []
    for id, roster in rosters.items():
        listed, ever = await views_of(source, roster.network), await gas_keys.ever(source, id)
        items.append(
            NetworkKeys(
                network=id,
                treasuries=treasury_views(roster, held_for_leak=id in held),
                gas_keys=gas_views(roster.network, listed, ever),
                authorizers=await authorizer_views(source, id, contracts.get(id), most_channels),
            )
        )
    return Rotation(items)
