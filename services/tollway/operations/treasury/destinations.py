"""Where money that belongs to no merchant may go. It rests on the settings alone. Pure."""

from tollway.chains.families import family_of
from tollway.chains.network import Network
from tollway.config.settings import Settings


def why_unlisted(settings: Settings, network: Network, wallet: str) -> str | None:
    """Returns why the wallet may not be paid, or None if it is listed or is a treasury."""
    changes = settings.changes
    if not changes.withdrawals_are_limited:
        return None
    # An address that is all capitals, as Stellar's are, says nothing by its case either.
    ignores_case = family_of(network.id).addresses_ignore_case or wallet.isupper()
    spelled = str.lower if ignores_case else str
    treasuries = settings.networks[network.id].treasury_addresses
    allowed = (*changes.withdrawal_addresses.get(network.id, ()), *treasuries)
    if spelled(wallet) in {spelled(address.strip()) for address in allowed}:
        return None
    return f"{wallet} is not in changes.withdrawalAddresses for {network.id}"
