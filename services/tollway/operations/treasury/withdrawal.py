"""The operator's withdrawal of earned fees. It is a payout like any other, to no merchant."""

from datetime import datetime

from tollway.chains.network import Network
from tollway.messages.calls import Transfer
from tollway.operations import journal
from tollway.operations.treasury.accounting import AccountingRefused
from tollway.operations.treasury.recovery import withdrawal
from tollway.saga.postings import Account
from tollway.saga.records import Payout
from tollway.store import advances, ledger, movements, sagas, treasuries
from tollway.store.database import Database


async def withdraw(
    database: Database,
    network: Network,
    wallet: str,
    amount: int | None,
    sender: str,
    now: datetime,
) -> Payout:
    """Opens and returns a payout of earned fees: of all of them, if `amount` is None."""
    # Earnings only grow, so a sum from before the lock is safe.
    flows = (await ledger.flows(database)).get(network.id, {})
    earned = sum(total for (_, destination), total in flows.items() if destination == Account.FEES)
    async with movements.booking(database) as connection:
        # While a history is being checked, a withdrawal that the journal lost may yet turn up.
        roster = await treasuries.roster(connection, network)
        if (state := roster.state) != "open":
            state = "not open yet" if state == "unopened" else state
            raise AccountingRefused(f"the treasury on {network.id} is {state}")
        await advances.lock(connection, network.id)
        count, withdrawn = await ledger.withdrawals(connection, network.id)
        spare = await movements.unowed_funds(connection, network.id)
        overdrawn = max(-(spare.deposits + spare.operator), 0)
        available = max(earned - withdrawn - overdrawn, 0)
        kept = ""
        exposure = (await advances.totals(connection))[network.id]
        # A stranger's deposit may yet be returned, so it covers neither an advance nor a loss.
        if exposure.at_risk or await advances.has_written_off(connection, network.id):
            own = earned - withdrawn + await advances.funds_besides_fees(connection, roster)
            if (free := max(own - exposure.outstanding, 0)) < available:
                kept = f", less {available - free} that backs advances or was lost on them"
                available = free
        amount = available if amount is None else amount
        if not 0 < amount <= available:
            raise AccountingRefused(
                f"{available} can be withdrawn on {network.id}: {earned} earned, less {withdrawn} "
                f"withdrawn or on its way, less {overdrawn} that the operator owes the treasury"
                f"{kept}"
            )
        payout = withdrawal(network, Transfer(recipient=wallet, amount=amount), count + 1, now)
        await sagas.insert(connection, Payout, [payout])
        detail = f"{amount} to {wallet}"
        before = {"available": str(available)}
        after = {"available": str(available - amount), "network": network.id, "to": wallet}
        await journal.record(
            connection, payout.id, "withdrawal", sender, now, detail, before=before, after=after
        )
    return payout
