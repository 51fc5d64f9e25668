"""The operator's acceptance of what advances have lost, which frees that much of the limit."""

from datetime import datetime

from tollway.chains.network import Network
from tollway.operations import journal
from tollway.operations.treasury.accounting import AccountingRefused
from tollway.store import advances, treasuries
from tollway.store.database import Database


async def write_off(
    database: Database, network: Network, amount: int | None, sender: str, now: datetime
) -> int:
    """Returns how much it wrote off: all that is lost, if `amount` is None.

    The ledger stays as it is, since each loss was taken from the operator's funds when it came.
    """
    async with database.transaction() as connection:
        await advances.lock(connection, network.id)
        found = await advances.exposure(connection, await treasuries.roster(connection, network))
        amount = found.lost if amount is None else amount
        if not 0 < amount <= found.lost:
            raise AccountingRefused(f"{found.lost} is lost and not written off on {network.id}")
        if found.backing < 0:
            raise AccountingRefused(
                f"your own funds on {network.id} are short of {-found.backing}: pay that in first"
            )
        await advances.write_off(connection, network.id, amount)
        before, after = {"lost": str(found.lost)}, {"lost": str(found.lost - amount)}
        await journal.record(
            connection,
            network.id,
            "written_off",
            sender,
            now,
            str(amount),
            before=before,
            after=after,
        )
    return amount
