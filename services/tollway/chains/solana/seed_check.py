"""Stops a burner whose event seed is not the one under which the journal's burns were signed."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Final

from solders.transaction import VersionedTransaction

from tollway.chains.ports import Attempt, Keys, Misconfigured
from tollway.chains.solana.addresses import Addresses
from tollway.chains.solana.keys import Signers, address_of
from tollway.chains.solana.settings import SolanaNetwork

# A blockhash lasts a minute or two. After this, an open burn only waits for its verdict, which a
# burner must be able to give even if the old seed is lost.
BURN_LIFE: Final = timedelta(minutes=10)


def check_event_seed(
    network: SolanaNetwork, keys: Keys, burns: Sequence[tuple[Attempt, bool]], now: datetime
) -> None:
    """Raises `Misconfigured`. Each burn comes with whether it is still open."""
    where = f'networks."{network.id}".eventSeed'
    if network.other_treasuries and not network.event_seed:
        raise Misconfigured(
            f"{where}: expected one, since it must outlast any one treasury. "
            "`tollway solana event-seed` derives it from the key that has signed the burns"
        )
    try:
        signers = Signers(keys, Addresses.of(network))
    except Misconfigured as error:
        raise Misconfigured(f"{network.id}: {error}") from None
    for burn, is_open in burns:
        # Of a burn that an operator accounted for, only the hash is stored.
        if not burn.signed.raw:
            continue
        accounts = VersionedTransaction.from_bytes(burn.signed.raw).message.account_keys
        if address_of(signers.event(network.id, burn.effect_key)) in accounts:
            continue
        fault = f"{where}: the burn {burn.signed.tx_hash} was signed under another seed"
        if is_open and now - burn.signed_at < BURN_LIFE:
            raise Misconfigured(f"{fault}, and can still land. Put that seed back")
        if not network.allow_new_event_seed:
            raise Misconfigured(
                f"{fault}. Derive that one from the old key with `tollway solana event-seed`, or "
                "set allowNewEventSeed if it is lost or has leaked"
            )
