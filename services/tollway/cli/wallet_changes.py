"""`tollway wallet-changes`. It cannot approve one, since no token stands behind a command."""

from tollway.cli.common import Arguments, Commands, add_command, add_group
from tollway.cli.connections import operator, with_chains
from tollway.cli.output import print_listing, print_record
from tollway.operations.wallet_changes import PendingChange, WalletChanges


def register(commands: Commands) -> None:
    summary = "pending changes of wallet; only the admin API approves one"
    actions = add_group(commands, "wallet-changes", summary)
    add_command(actions, "list", list_pending, "list them")
    add_command(actions, "cancel", cancel, "cancel one").add_argument("id")


async def list_pending(arguments: Arguments) -> int:
    async with with_chains(WalletChanges, arguments) as changes:
        page = await changes.page()
        while page.next_cursor:
            following = await changes.page(page.next_cursor)
            page.items += following.items
            page.next_cursor = following.next_cursor
    header = ("CHANGE", "MERCHANT", "NETWORK", "NEW WALLET", "BY", "DUE", "WAITS FOR")
    print_listing(arguments, page, header, map(_row, page.items))
    return 0


def _row(change: PendingChange) -> tuple[object, ...]:
    ids, due = (change.change_id, change.merchant_id), f"{change.due_at:%F %T}"
    waits_for = "approval" if change.approvals_needed else change.problem
    return *ids, change.network, change.wallet, change.requested_by, due, waits_for


async def cancel(arguments: Arguments) -> int:
    async with with_chains(WalletChanges, arguments) as changes:
        print_record(arguments, await changes.cancel(arguments.id, operator()))
    return 0
