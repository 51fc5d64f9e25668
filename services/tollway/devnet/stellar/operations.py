"""The operations that the model knows: a contract call, and those that set up or end a wallet."""

from hashlib import sha256
from typing import Any, Final

from stellar_sdk import Address, Asset, MuxedAccount, StrKey, xdr

from tollway.chains.stellar import addresses, entries, transactions
from tollway.chains.stellar.transactions import BASE_RESERVE, reserve
from tollway.devnet.stellar import usdc
from tollway.devnet.stellar.cctp import Cctp
from tollway.devnet.stellar.host import Host, HostError
from tollway.devnet.stellar.usdc import Token

# In stroops: of the size that the public networks charge. The model meters nothing.
RESOURCE_FEES: Final = {
    b"approve": 18_737,
    b"deposit_for_burn": 43_101,
    b"deposit_for_burn_with_hook": 43_101,
    b"mint_and_forward": 94_457,
}
USUAL_RESOURCE_FEE: Final = 23_000

Created = xdr.CreateAccountResultCode
Trusted = xdr.ChangeTrustResultCode
Paid = xdr.PaymentResultCode
Merged = xdr.AccountMergeResultCode
Invoked = xdr.InvokeHostFunctionResultCode


def resource_fee(call: xdr.InvokeContractArgs | None) -> int:
    name = call.function_name.sc_symbol if call else b""
    return RESOURCE_FEES.get(name, USUAL_RESOURCE_FEE)


def spendable(account: xdr.AccountEntry) -> int:
    return transactions.spendable(account)


def _result(kind: xdr.OperationType, **result: Any) -> xdr.OperationResult:
    return xdr.OperationResult(
        xdr.OperationResultCode.opINNER, xdr.OperationResultTr(kind, **result)
    )


class Operations:
    def __init__(self, token: Token, cctp: Cctp) -> None:
        self._token = token
        self._cctp = cctp

    def invoke(self, host: Host, call: xdr.InvokeContractArgs | None) -> xdr.SCVal:
        if call is None:
            raise HostError("Context", "InvalidAction")  # No contract can be deployed here.
        contract = Address.from_xdr_sc_address(call.contract_address).address
        if contract == self._token.id:
            return self._token.invoke(host, call)
        return self._cctp.invoke(host, contract, call)

    def apply(
        self, host: Host, body: xdr.OperationBody, resources: xdr.SorobanTransactionData | None
    ) -> tuple[bool, xdr.OperationResult, xdr.SCVal | None]:
        """Runs an operation. Returns whether it succeeded, its result, and a call's value."""
        if (account := host.changes.account(host.source)) is None:
            return False, xdr.OperationResult(xdr.OperationResultCode.opNO_ACCOUNT), None
        if body.invoke_host_function_op and resources:
            call = body.invoke_host_function_op.host_function.invoke_contract
            invoked, value = self._call(host, call, resources)
            return bool(value), _result(body.type, invoke_host_function_result=invoked), value
        if body.create_account_op:
            created = xdr.CreateAccountResult(self._create(host, account, body.create_account_op))
            return not created.code, _result(body.type, create_account_result=created), None
        if body.change_trust_op:
            trusted = xdr.ChangeTrustResult(self._trust(host, account, body.change_trust_op))
            return not trusted.code, _result(body.type, change_trust_result=trusted), None
        if body.payment_op:
            paid = xdr.PaymentResult(self._pay(host, account, body.payment_op))
            return not paid.code, _result(body.type, payment_result=paid), None
        if body.destination:
            merged = self._merge(host, account, addresses.of_source(body.destination))
            return not merged.code, _result(body.type, account_merge_result=merged), None
        return False, xdr.OperationResult(xdr.OperationResultCode.opNOT_SUPPORTED), None

    def _call(
        self, host: Host, call: xdr.InvokeContractArgs | None, declared: xdr.SorobanTransactionData
    ) -> tuple[xdr.InvokeHostFunctionResult, xdr.SCVal | None]:
        trapped = xdr.InvokeHostFunctionResult(Invoked.INVOKE_HOST_FUNCTION_TRAPPED)
        host.changes.read.clear()
        try:
            value = self.invoke(host, call)
        except HostError:
            return trapped, None
        footprint = declared.resources.footprint
        writable = {key.to_xdr() for key in footprint.read_write}
        readable = writable | {key.to_xdr() for key in footprint.read_only}
        if not (host.changes.read <= readable and host.changes.written.keys() <= writable):
            return trapped, None
        if declared.resource_fee.int64 < resource_fee(call):
            code = Invoked.INVOKE_HOST_FUNCTION_INSUFFICIENT_REFUNDABLE_FEE
            return xdr.InvokeHostFunctionResult(code), None
        host.changes.rewrite(writable)
        outcome = xdr.InvokeHostFunctionSuccessPreImage(value, host.events)
        digest = xdr.Hash(sha256(outcome.to_xdr_bytes()).digest())
        return xdr.InvokeHostFunctionResult(Invoked.INVOKE_HOST_FUNCTION_SUCCESS, digest), value

    def _create(self, host: Host, source: xdr.AccountEntry, op: xdr.CreateAccountOp) -> Created:
        address = StrKey.encode_ed25519_public_key(op.destination.to_xdr_bytes()[4:])
        amount = op.starting_balance.int64
        if host.changes.account(address):
            return Created.CREATE_ACCOUNT_ALREADY_EXIST
        if amount < reserve(0):
            return Created.CREATE_ACCOUNT_LOW_RESERVE
        if amount > spendable(source):
            return Created.CREATE_ACCOUNT_UNDERFUNDED
        source.balance.int64 -= amount
        host.changes.put_account(source)
        host.changes.create_account(address, amount)
        return Created.CREATE_ACCOUNT_SUCCESS

    def _trust(self, host: Host, source: xdr.AccountEntry, op: xdr.ChangeTrustOp) -> Trusted:
        asset, limit, changes = self._token.asset, op.limit.int64, host.changes
        if op.line != asset.to_change_trust_asset_xdr_object():
            return Trusted.CHANGE_TRUST_NO_ISSUER
        line = changes.trustline(host.source, asset)
        if limit < (line.balance.int64 if line else 1):
            return Trusted.CHANGE_TRUST_INVALID_LIMIT
        if line is None:
            if spendable(source) < BASE_RESERVE:
                return Trusted.CHANGE_TRUST_LOW_RESERVE
            changes.create_trustline(host.source, asset, limit=limit)
            source.num_sub_entries.uint32 += 1
        elif limit == 0:
            changes.delete(entries.trustline(host.source, asset))
            source.num_sub_entries.uint32 -= 1
        else:
            line.limit = op.limit
            changes.put_trustline(line)
        changes.put_account(source)
        return Trusted.CHANGE_TRUST_SUCCESS

    def _merge(self, host: Host, source: xdr.AccountEntry, heir: str) -> xdr.AccountMergeResult:
        changes = host.changes
        if heir == host.source:
            return xdr.AccountMergeResult(Merged.ACCOUNT_MERGE_MALFORMED)
        if (account := changes.account(heir)) is None:
            return xdr.AccountMergeResult(Merged.ACCOUNT_MERGE_NO_ACCOUNT)
        if source.num_sub_entries.uint32:
            return xdr.AccountMergeResult(Merged.ACCOUNT_MERGE_HAS_SUB_ENTRIES)
        # Made anew in this ledger, the account would take its old sequence numbers again.
        if source.seq_num.sequence_number.int64 >= changes.ledger << 32:
            return xdr.AccountMergeResult(Merged.ACCOUNT_MERGE_SEQNUM_TOO_FAR)
        account.balance.int64 += source.balance.int64
        changes.put_account(account)
        changes.delete(entries.account(host.source))
        return xdr.AccountMergeResult(Merged.ACCOUNT_MERGE_SUCCESS, source.balance)

    def _pay(self, host: Host, source: xdr.AccountEntry, op: xdr.PaymentOp) -> Paid:
        recipient = MuxedAccount.from_xdr_object(op.destination).universal_account_id
        receiver, amount = addresses.base(recipient), op.amount.int64
        asset = Asset.from_xdr_object(op.asset)
        if amount <= 0:
            return Paid.PAYMENT_MALFORMED
        if receiver != asset.issuer and not host.changes.account(receiver):
            return Paid.PAYMENT_NO_DESTINATION
        if asset.is_native():
            return self._pay_lumens(host, source, receiver, amount)
        line = host.changes.trustline(host.source, asset)
        if line is None:
            return Paid.PAYMENT_SRC_NO_TRUST
        if line.balance.int64 < amount:
            return Paid.PAYMENT_UNDERFUNDED
        try:
            self._token.transfer(host, host.source, recipient, amount)
        except HostError as error:
            codes = {usdc.NO_TRUSTLINE: Paid.PAYMENT_NO_TRUST, usdc.BALANCE: Paid.PAYMENT_LINE_FULL}
            return codes.get(int(error.code), Paid.PAYMENT_NOT_AUTHORIZED)
        return Paid.PAYMENT_SUCCESS

    def _pay_lumens(self, host: Host, source: xdr.AccountEntry, receiver: str, amount: int) -> Paid:
        if amount > spendable(source):
            return Paid.PAYMENT_UNDERFUNDED
        for address, change in ((host.source, -amount), (receiver, amount)):
            if account := host.changes.account(address):
                account.balance.int64 += change
                host.changes.put_account(account)
        return Paid.PAYMENT_SUCCESS
