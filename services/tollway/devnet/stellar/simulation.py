"""What `simulateTransaction` makes of a transaction."""

from typing import Any

from stellar_sdk import scval, xdr

from tollway.devnet.stellar.admission import Submission
from tollway.devnet.stellar.host import Credentials, Host, HostError, event
from tollway.devnet.stellar.ledger import Ledger
from tollway.devnet.stellar.operations import resource_fee
from tollway.devnet.stellar.store import Changes


def simulate(
    ledger: Ledger, submission: Submission, record: Credentials | None, *, debug: bool
) -> dict[str, Any]:
    """With `record`, a call that brings no auth entry is given entries of that kind."""
    operations = submission.inner.tx.operations
    if len(operations) != 1 or not (invoke := operations[0].body.invoke_host_function_op):
        return {"error": "Transaction must hold one Soroban operation"}
    if submission.inner.tx.memo.type != xdr.MemoType.MEMO_NONE:
        return {"error": "Soroban transactions do not support memos"}
    source, call = submission.source_of(operations[0]), invoke.host_function.invoke_contract
    record = None if invoke.auth else record
    host = Host(ledger.changes(), ledger.passphrase, source, invoke.auth, record)
    try:
        value = ledger.operations.invoke(host, call)
    except HostError as error:
        more = "\nEvent log (newest first):" if debug else "DebugInfo not available"
        return {"error": f"{error}\n{more}\n"}
    auth = [entry.to_xdr() for entry in host.recorded or invoke.auth]
    reply: dict[str, Any] = {
        "transactionData": _resources(host.changes, resource_fee(call)).to_xdr(),
        "minResourceFee": str(resource_fee(call)),
        "results": [{"auth": auth, "xdr": value.to_xdr()}],
    }
    if host.changes.written:
        reply["stateChanges"] = [_state_change(*each) for each in host.changes.differences()]
    if debug:
        # A contract's own events reach the reply only among the diagnostic ones.
        events = [event(None, [scval.to_symbol("fn_call")], scval.to_void()), *host.events]
        reply["events"] = [xdr.DiagnosticEvent(True, each).to_xdr() for each in events]
    return reply


def _state_change(
    key: str, before: xdr.LedgerEntry | None, after: xdr.LedgerEntry | None
) -> dict[str, Any]:
    return {
        "type": "updated" if before and after else "created" if after else "deleted",
        "key": key,
        "before": before.to_xdr() if before else None,
        "after": after.to_xdr() if after else None,
    }


def _resources(changes: Changes, fee: int) -> xdr.SorobanTransactionData:
    footprint = xdr.LedgerFootprint(
        [xdr.LedgerKey.from_xdr(key) for key in sorted(changes.read - changes.written.keys())],
        [xdr.LedgerKey.from_xdr(key) for key in changes.written],
    )
    resources = xdr.SorobanResources(
        footprint, xdr.Uint32(800_000), xdr.Uint32(400), xdr.Uint32(400)
    )
    return xdr.SorobanTransactionData(xdr.SorobanTransactionDataExt(0), resources, xdr.Int64(fee))
