"""The last check of where a burn goes. No chain checks it, and a mistake is lost for good."""

from collections.abc import Iterable

from tollway.chains.cctp import forwarded_target
from tollway.chains.network import Network
from tollway.messages.calls import Burn, MintTarget

_HOOK_HEADER_BYTES = 32
_STRKEY_LENGTHS = {"G": 56, "C": 56, "M": 69}


def misaddressed(burn: Burn, networks: Iterable[Network]) -> str | None:
    destination = next((n for n in networks if n.domain == burn.destination_domain), None)
    if destination is None:
        return f"no configured network has the CCTP domain {burn.destination_domain}"
    target = burn.target
    if destination.forwarder is None:
        plain = target == MintTarget(recipient=target.recipient)
        if plain and len(target.recipient) == 32 and any(target.recipient):
            return None
        return f"the burn is not addressed to a plain wallet on {destination.id}"

    wallet = target.hook[_HOOK_HEADER_BYTES:].decode("latin-1")
    if (
        wallet.isascii()
        and len(wallet) == _STRKEY_LENGTHS.get(wallet[:1])
        and wallet not in (destination.forwarder, destination.usdc)
        and target == forwarded_target(destination.forwarder, wallet)
    ):
        return None
    return f"the burn is not addressed to a wallet through the forwarder of {destination.id}"
