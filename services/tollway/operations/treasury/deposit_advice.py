"""Says what can be done about a deposit, as far as the database knows. It asks no chain."""

from datetime import datetime
from typing import Final

from tollway.config.settings import Settings
from tollway.operations.advice import Advice, run
from tollway.operations.json_body import Json
from tollway.operations.treasury import disposal
from tollway.operations.treasury.destinations import why_unlisted
from tollway.operations.treasury.disposal import CLAIM_WINDOW, DepositStatus, DepositView
from tollway.store import deposits, treasuries
from tollway.store.database import Queryable
from tollway.store.deposits import Deposit
from tollway.store.rosters import Roster

SUMMARIES: Final = {
    DepositStatus.OPEN: "It stays in the treasury until you return it or say whose it is.",
    DepositStatus.SPENT: "Outflows that were charged to the deposits have used it up.",
    DepositStatus.RETURNING: "A payout is sending it back.",
    DepositStatus.RETURNED: "It was sent back.",
    DepositStatus.ASSIGNED: "It was assigned to a merchant, as a payment.",
    DepositStatus.KEPT: "It was added to your own funds.",
    DepositStatus.ATTRIBUTED: "It turned out to be a payment's pull.",
}


class DepositAdvice(Json, kw_only=True):
    deposit: DepositView
    treasury: str
    # Why a command would refuse, or might.
    obstacles: list[str]
    choices: list[Advice]


async def advise(
    source: Queryable, settings: Settings, networks: list[str], reference: str, now: datetime
) -> DepositAdvice:
    """Raises `ApiError` unless the reference names one deposit on these networks."""
    deposit = await disposal.find(source, networks, reference)
    [view] = await disposal.views_of(source, [deposit])
    advice = DepositAdvice(deposit=view, treasury=deposit.treasury, obstacles=[], choices=[])
    if view.status is DepositStatus.OPEN:
        network = settings.networks[deposit.network]
        roster = await treasuries.roster(source, network)
        advice.obstacles = obstacles(roster, deposit, await deposits.claimant(source, deposit), now)
        if unlisted := why_unlisted(settings, network, deposit.counterparty):
            advice.obstacles.append(f"a return needs --to: {unlisted}")
        advice.choices = choices(deposit)
    return advice


def obstacles(roster: Roster, deposit: Deposit, claimant: str | None, now: datetime) -> list[str]:
    free_at = deposit.seen_at + CLAIM_WINDOW
    unless_plain = (
        f"unless it was a plain transfer, a seller may present it as a payment until "
        f"{free_at:%F %T} UTC"
    )
    found = (
        disposal.why_not_now(roster),
        disposal.why_not_in_hand(roster, deposit, pays_out=True, force=False),
        disposal.why_maybe_paid(deposit),
        claimant and disposal.why_maybe_pull(claimant),
        unless_plain if now < free_at else None,
    )
    return list(filter(None, found))


def choices(deposit: Deposit) -> list[Advice]:
    named = (deposit.event_id, "--network", deposit.network)
    return [
        run(
            "Send it back. If its sender may be an exchange, ask for a wallet and add --to.",
            *("deposits", "return", *named),
        ),
        run(
            "Pay it out to the merchant that it was meant for.",
            *("deposits", "assign", *named, "--merchant", "MERCHANT_ID"),
        ),
        run("Keep it as your own, such as a top-up.", "deposits", "assign", *named, "--operator"),
    ]
