"""Whether a pull's simulation shows the payment's transfer, and nothing else.

A node gives events only with `PREFLIGHT_ENABLE_DEBUG`. It always gives the entries that change.
"""

from collections.abc import Container, Sequence

from stellar_sdk import scval, xdr

from tollway.chains.ports import Unavailable
from tollway.chains.stellar import addresses, calls, entries, events
from tollway.chains.stellar.replies import Simulation, StateChange
from tollway.chains.stellar.schemes.exact import refuse
from tollway.chains.stellar.settings import StellarNetwork
from tollway.messages.calls import Payment


def check_pull(network: StellarNetwork, simulation: Simulation, payment: Payment) -> None:
    """Raises `Refusal` for a successful simulation that is not the payment's."""
    fee = simulation.resources.resource_fee.int64
    if fee > network.max_pull_fee_stroops:
        detail = f"the pull would cost {fee} stroops; the limit is {network.max_pull_fee_stroops}"
        raise refuse("fee_exceeds_maximum", detail)
    if simulation.events:
        _check_events(network, simulation.events, payment)
    elif simulation.state_changes:
        _check_changes(network, simulation.state_changes, simulation.archived_keys, payment)
    else:
        # Any pull that succeeds writes its nonce, so this is the node's omission.
        raise Unavailable("the node's simulation has neither events nor stateChanges")


def _check_events(network: StellarNetwork, encoded: Sequence[str], payment: Payment) -> None:
    diagnostics = map(xdr.DiagnosticEvent.from_xdr, encoded)
    emitted = [d.event for d in diagnostics if d.event.type == xdr.ContractEventType.CONTRACT]
    if not emitted:
        raise refuse("no_transfer_events", "the call would transfer nothing")
    if len(emitted) > 1:
        raise refuse("multiple_transfers", "the call would do more than one transfer")
    if events.contract_of(emitted[0]) != network.usdc:
        raise refuse("event_wrong_asset", "the call would not move USDC")
    moves = calls.usdc_moves(network, [events.Event.decode(emitted[0])])
    if not moves or moves[0].kind != "transfer":
        raise refuse("event_not_transfer", "the call would not be a transfer")
    if moves[0].sender != payment.payer:
        raise refuse("event_wrong_from", "the transfer would not come from the payer")
    if not moves[0].reaches(payment.pay_to):
        raise refuse("event_wrong_to", "the transfer would not go to payTo")
    if moves[0].amount != payment.amount:
        raise refuse("event_wrong_amount", "the transfer would be of another amount")


def _check_changes(
    network: StellarNetwork,
    changes: Sequence[StateChange],
    archived: Container[str],
    payment: Payment,
) -> None:
    payer, payee = payment.payer, addresses.base(payment.pay_to)
    if network.usdc_issuer in (payer, payee):
        raise refuse("event_not_transfer", "the call would not be a transfer")
    holders = {entries.usdc_balance(network, each).to_xdr(): each for each in (payer, payee)}
    moved = {holders[change.key]: change for change in changes if change.key in holders}
    if not moved:
        raise refuse("no_transfer_events", "the call would transfer nothing")
    if payer not in moved:
        raise refuse("event_wrong_from", "the transfer would not come from the payer")
    if payee not in moved:
        raise refuse("event_wrong_to", "the transfer would not go to payTo")
    amount = payment.amount if payer != payee else 0
    # An archived entry shows no earlier state. The call itself fixes the amount, and no wallet can
    # re-enter USDC's contract to move more.
    for change, expected in ((moved[payer], -amount), (moved[payee], amount)):
        if change.key not in archived and _held(change.after) - _held(change.before) != expected:
            raise refuse("event_wrong_amount", "the transfer would be of another amount")
    live = (change.key for change in changes if change.key not in archived)
    if not all(key in holders or _is_stored_by(key, payer) for key in live):
        raise refuse("multiple_transfers", "the call would change more than the two balances")


def _held(encoded: str | None) -> int:
    """The USDC in a trustline, or in the entry that USDC's contract keeps for a contract."""
    data = xdr.LedgerEntry.from_xdr(encoded).data if encoded else None
    if data and data.contract_data:
        return scval.from_int128(scval.from_struct(data.contract_data.val)["amount"])
    return data.trust_line.balance.int64 if data and data.trust_line else 0


def _is_stored_by(key: str, payer: str) -> bool:
    """Whether the entry is the payer's used nonce, or a smart wallet's own storage."""
    data = xdr.LedgerKey.from_xdr(key).contract_data
    return data is not None and data.contract == scval.to_address(payer).address
