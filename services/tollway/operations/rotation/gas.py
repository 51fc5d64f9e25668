"""Where the retirement of a network's gas keys stands. Pure."""

from collections.abc import Sequence

from tollway.chains.families import family_of
from tollway.chains.network import Network
from tollway.operations.advice import Advice, run
from tollway.operations.gas_keys import GasKeyStanding, GasKeyView
from tollway.operations.rotation.views import KeyView
from tollway.store.rosters import same_address


def gas_views(network: Network, keys: Sequence[GasKeyView], ever: Sequence[str]) -> list[KeyView]:
    """Returns a view of each key, and then of those in `ever` that have left the settings."""
    in_use = sum(key.standing is GasKeyStanding.IN_USE for key in keys)
    former = (a for a in ever if not any(same_address(network.id, a, k.address) for k in keys))
    return [*(_view(network, key, in_use) for key in keys), *map(_former, former)]


def _view(network: Network, key: GasKeyView, in_use: int) -> KeyView:
    named = (key.address, "--network", network.id)
    view = KeyView(address=key.address, standing=key.standing, summary="It is given new work.")
    if key.standing is GasKeyStanding.IN_USE:
        if in_use == 1:
            add = "Fund a new key, add it to gasKeys and to the end of gasAddresses, and deploy."
            view.steps = [Advice(add)]
        retire = "Once every service lists the keys that take over, retire it."
        view.steps = [*view.steps, run(retire, "gas", "retire", *named)]
        return view
    view.is_unfinished = True
    if key.standing is GasKeyStanding.DROPPED:
        view.summary = f"It left the settings too early: {key.needed_because}."
        view.steps = [Advice("Put it back in gasAddresses and gasKeys, deploy, and retire it.")]
    elif key.needed_because:
        view.summary = f"It is retired, and must stay listed and funded: {key.needed_because}."
        view.steps = [run("Wait until this exits 0.", "gas", "can-drop", *named)]
        if key.open_attempts and not family_of(network.id).transactions_expire:
            abandon = "Only if it has no gas and must get none, have other keys sign its work:"
            view.steps.append(run(abandon, "gas", "abandon", *named))
    else:
        view.summary = "It is retired, and safe to drop."
        drop = (
            "Take it out of gasAddresses and gasKeys, add it to ownAddresses, and deploy. "
            "Then take back its gas."
        )
        view.steps = [Advice(drop)]
    return view


def _former(address: str) -> KeyView:
    summary = "These settings do not list it, and none of its transactions can still land."
    return KeyView(address=address, standing="former", summary=summary)
