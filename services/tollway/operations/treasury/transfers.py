"""Transfers out of a treasury that pay no merchant. Each is a payout, which the services make."""

from datetime import datetime

from msgspec.structs import replace

from tollway.chains.network import Network
from tollway.messages.calls import Transfer
from tollway.operations import journal
from tollway.operations.treasury.recovery import withdrawal
from tollway.saga.records import PURPOSE_VERSION, Payout, Purpose, payout_id
from tollway.store import sagas
from tollway.store.database import Connection


def transfer_for(
    purpose: Purpose,
    network: Network,
    call: Transfer,
    now: datetime,
    *,
    treasury: str | None = None,
    cause: str = "",
) -> Payout:
    """Returns the payout. The same `cause` gives the same id, so it cannot be opened twice."""
    id = payout_id(
        None, network.id, 0, purpose, treasury, call.recipient, call.amount, cause or now
    )
    plain = withdrawal(network, call, 0, now)
    return replace(plain, id=id, version=PURPOSE_VERSION, purpose=purpose, treasury=treasury)


async def open_transfer(connection: Connection, payout: Payout, sender: str) -> bool:
    """Stores and journals a payout from `transfer_for`. Returns False if it exists already."""
    if not await sagas.insert(connection, Payout, [payout]):
        return False
    detail = f"{payout.amount} from {payout.treasury or 'the current treasury'} to {payout.wallet}"
    event = str(payout.purpose)
    after = {"from": payout.treasury, "to": payout.wallet, "amount": str(payout.amount)}
    await journal.record(
        connection, payout.id, event, sender, payout.created_at, detail, after=after
    )
    return True
