"""Which authorizer keys a network's open channels still need."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tollway.chains.channel_ports import ChannelContract
from tollway.operations.advice import Advice, run
from tollway.operations.rotation.views import KeyView
from tollway.store.channels import authorizers, open_channels
from tollway.store.database import Queryable


class Usage(NamedTuple):
    # Channels that hold money which is not credited, by public key.
    open_channels: Counter[str]
    # False if only the oldest were counted.
    is_whole: bool = True


async def authorizer_views(
    source: Queryable, network: str, contract: ChannelContract | None, most: int | None
) -> list[KeyView]:
    """Looks at no more than the `most` oldest open channels, since each costs a derivation."""
    keys = await authorizers.load(source, network)
    if contract is None:
        is_needed = bool(keys and await open_channels.oldest_signers(source, network, 1))
        return [_unset(key, is_needed) for key in keys]
    dropped = await authorizers.dropped(source, network)
    usage = Usage(Counter())
    if earlier := keys[1:]:
        signers = await open_channels.oldest_signers(source, network, most and most + 1)
        usage = Usage(Counter(), most is None or len(signers) <= most)
        for (merchant_id, address), count in Counter(signers[:most]).items():
            own = (key for key in earlier if contract.authorizer(key, merchant_id) == address)
            usage.open_channels.update(dict.fromkeys(own, count))
    return views_of(keys, dropped, usage)


def views_of(keys: Sequence[str], dropped: Collection[str], usage: Usage) -> list[KeyView]:
    """The first of the keys is the one for new channels."""
    if not keys:
        return [_unpublished()]
    return [_current(keys[0]), *(_earlier(key, key in dropped, usage) for key in keys[1:])]


def _unpublished() -> KeyView:
    return KeyView(
        address="authorizerKeys",
        standing="unopened",
        summary="No key is published, so no channel is offered.",
        is_unfinished=True,
        steps=[Advice("Start the network's puller, and read its log.")],
    )


def _current(key: str) -> KeyView:
    begin = "Put a new key first in authorizerKeys, keep this one after it, and deploy."
    summary = "New channels get an authorizer that comes from it."
    return KeyView(address=key, standing="current", summary=summary, steps=[Advice(begin)])


def _earlier(key: str, is_dropped: bool, usage: Usage) -> KeyView:
    count = usage.open_channels[key]
    standing = "dropped" if is_dropped else "retiring"
    view = KeyView(address=key, standing=standing, summary="", is_unfinished=True)
    channels = f"{count:,}{'' if usage.is_whole else ' or more'}"
    if count and is_dropped:
        view.summary = f"It left authorizerKeys too early. Channels that need it: {channels}."
        view.steps = [Advice("Put it back after the others, or none of those can be claimed.")]
    elif count:
        view.summary = f"It only signs for the channels that it has. Still open: {channels}."
        view.waits_for = "those channels to be claimed in full, refunded or withdrawn"
        view.steps = [Advice("Have sellers restart, so that their buyers open new channels.")]
    elif not usage.is_whole:
        view.summary = "None of the oldest open channels needs it. The others were not counted."
        view.is_unfinished = not is_dropped
        view.steps = [run("Count them all.", "rotation")]
    elif is_dropped:
        view.standing, view.is_unfinished = "former", False
        view.summary = "It has left authorizerKeys, and no open channel needs it."
    else:
        view.summary = "No open channel needs it."
        view.steps = [Advice("Once sellers have restarted, take it out of authorizerKeys.")]
    return view


def _unset(key: str, is_needed: bool) -> KeyView:
    if not is_needed:
        summary = "authorizerKeys is not set, and no channel is open."
        return KeyView(address=key, standing="former", summary=summary)
    return KeyView(
        address=key,
        standing="dropped",
        summary="authorizerKeys is not set, so no open channel is watched, claimed or credited.",
        is_unfinished=True,
        steps=[Advice("Set authorizerKeys as it was, and deploy.")],
    )
