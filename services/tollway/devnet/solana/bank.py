"""Accounts, and the running of transactions on them.

LiteSVM runs a transaction whole if it has all its programs. One that calls a modelled program is
run here an instruction at a time, with each call to a real program handed to LiteSVM.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

from solders.account import Account
from solders.clock import Clock
from solders.compute_budget import set_compute_unit_limit
from solders.hash import Hash
from solders.instruction import AccountMeta, Instruction
from solders.litesvm import LiteSVM
from solders.message import Message, MessageV1
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.transaction import VersionedTransaction
from solders.transaction_metadata import FailedTransactionMetadata, TransactionMetadata
from solders.transaction_status import TransactionStatus

from tollway.chains.solana.addresses import COMPUTE_BUDGET, SYSTEM
from tollway.devnet.solana.loading import MAX_UNITS, LoadedTransaction, TransactionDropped

# Pays for the calls that a model makes, so that they cost the transaction nothing.
_SCRATCH_PAYER: Final = Pubkey(b"pays for calls made by models...")
_NOTHING: Final = Account(0, b"", SYSTEM)
_BUDGET_INSTRUCTION_UNITS: Final = 150


@dataclass(frozen=True)
class InnerInstruction:
    program: Pubkey
    accounts: Sequence[Pubkey]
    data: bytes
    stack_height: int


@dataclass
class ExecutionResult:
    fee: int
    err: Any = None
    units: int = 0
    logs: list[str] = field(default_factory=list)
    # One list for each instruction that started.
    inner: list[list[InnerInstruction]] = field(default_factory=list)


class ProgramError(Exception):
    def __init__(self, err: Any) -> None:
        super().__init__(err)
        self.err = err


ProgramModel = Callable[["Frame"], None]


class Bank:
    def __init__(self, models: Mapping[Pubkey, ProgramModel]) -> None:
        # The ledger checks signatures, blockhashes and repeats, by the real rules.
        self._svm = (
            LiteSVM().with_sigverify(False).with_blockhash_check(False).with_transaction_history(0)
        )
        self.models = models
        self._svm.set_account(_SCRATCH_PAYER, Account(2**62, b"", SYSTEM))
        # Every address that may differ from a new LiteSVM's.
        self.touched: set[Pubkey] = set()

    def get(self, address: Pubkey) -> Account | None:
        account = self._svm.get_account(address)
        return account if account is not None and account.lamports else None

    def put(self, address: Pubkey, account: Account | None) -> None:
        self.touched.add(address)
        self._svm.set_account(address, account or _NOTHING)

    def create(self, address: Pubkey, owner: Pubkey, data: bytes) -> None:
        self.put(address, Account(self.rent(len(data)), data, owner))

    def credit(self, address: Pubkey, lamports: int) -> None:
        old = self.get(address) or _NOTHING
        self.put(address, Account(old.lamports + lamports, old.data, old.owner))

    def rent(self, size: int) -> int:
        return self._svm.minimum_balance_for_rent_exemption(size)

    @property
    def clock(self) -> Clock:
        return self._svm.get_clock()

    def enter(self, clock: Clock, slot_hashes: Sequence[tuple[int, Hash]]) -> None:
        self._svm.set_clock(clock)
        self._svm.set_slot_hashes(slot_hashes)

    def snapshot(self, addresses: Iterable[Pubkey]) -> dict[Pubkey, Account | None]:
        return {address: self.get(address) for address in addresses}

    def restore(self, snapshot: Mapping[Pubkey, Account | None]) -> None:
        for address, account in snapshot.items():
            if self.get(address) != account:
                self.put(address, account)

    def execute(self, loaded: LoadedTransaction) -> ExecutionResult:
        """Runs a transaction. A failure costs only its fee, and a dropped one costs nothing."""
        payer = self.get(loaded.keys[0])
        if payer is None:
            raise TransactionDropped("AccountNotFound")
        if payer.owner != SYSTEM:
            raise TransactionDropped("InvalidAccountForFee")
        if payer.lamports < loaded.fee:
            raise TransactionDropped("InsufficientFundsForFee")
        if 0 < payer.lamports - loaded.fee < self.rent(0):
            raise TransactionDropped({"InsufficientFundsForRent": {"account_index": 0}})

        before = self.snapshot(loaded.writable)
        self.touched.update(loaded.writable)
        modelled = any(each.program_id in self.models for each in loaded.instructions)
        # LiteSVM does not charge the priority fee of a version 1 transaction.
        if modelled or isinstance(loaded.transaction.message, MessageV1):
            self.credit(loaded.keys[0], -loaded.fee)
            outcome = self._step_by_step(loaded)
        else:
            outcome = self._whole(loaded.transaction, loaded.keys)
            if outcome.err is not None and self.get(loaded.keys[0]) == payer:
                raise TransactionDropped(outcome.err)
        if outcome.err is not None:
            self.restore(before)
            self.credit(loaded.keys[0], -outcome.fee)
        return outcome

    def _whole(self, transaction: VersionedTransaction, keys: Sequence[Pubkey]) -> ExecutionResult:
        result = self._svm.send_transaction(transaction)
        meta: TransactionMetadata
        if isinstance(result, FailedTransactionMetadata):
            # A status is the one thing that solders writes with the error in a node's JSON.
            status = TransactionStatus(0, None, result.err(), result.err(), None)
            meta, err = result.meta(), json.loads(status.to_json())["err"]
        else:
            meta, err = result, None
        inner = [
            [
                InnerInstruction(
                    keys[(call := each.instruction()).program_id_index],
                    [keys[index] for index in call.accounts],
                    call.data,
                    each.stack_height() or 2,
                )
                for each in group
            ]
            for group in meta.inner_instructions()
        ]
        return ExecutionResult(meta.fee(), err, meta.compute_units_consumed(), meta.logs(), inner)

    def _step_by_step(self, loaded: LoadedTransaction) -> ExecutionResult:
        outcome = ExecutionResult(loaded.fee)
        for index, instruction in enumerate(loaded.instructions):
            outcome.inner.append([])
            try:
                self.run(instruction, outcome, 1)
                if outcome.units > loaded.unit_limit:
                    outcome.units = loaded.unit_limit
                    raise ProgramError("ComputationalBudgetExceeded")
            except ProgramError as error:
                outcome.err = {"InstructionError": [index, error.err]}
                break
        return outcome

    def run(self, instruction: Instruction, outcome: ExecutionResult, height: int) -> None:
        program = instruction.program_id
        if program == COMPUTE_BUDGET:
            outcome.units += _BUDGET_INSTRUCTION_UNITS
        elif program in self.models:
            Frame(self, instruction, outcome, height).run(self.models[program])
        else:
            self._run_real(instruction, outcome, height)

    def _run_real(self, instruction: Instruction, outcome: ExecutionResult, height: int) -> None:
        message = Message([set_compute_unit_limit(MAX_UNITS), instruction], _SCRATCH_PAYER)
        blanks = [Signature.default()] * message.header.num_required_signatures
        result = self._whole(VersionedTransaction.populate(message, blanks), message.account_keys)
        outcome.units += max(0, result.units - _BUDGET_INSTRUCTION_UNITS)
        outcome.logs += [
            line.replace("invoke [1]", f"invoke [{height}]") for line in result.logs[2:]
        ]
        outcome.inner[-1] += [
            InnerInstruction(each.program, each.accounts, each.data, each.stack_height + height - 1)
            for group in result.inner
            for each in group
        ]
        match result.err:
            case None:
                pass
            case {"InstructionError": [_, err]}:
                raise ProgramError(err)
            case _:
                raise ProgramError("ProgramFailedToComplete")


@dataclass
class Frame:
    """One call to a modelled program."""

    bank: Bank
    instruction: Instruction
    outcome: ExecutionResult
    height: int

    def run(self, model: ProgramModel) -> None:
        program, logs = self.instruction.program_id, self.outcome.logs
        logs.append(f"Program {program} invoke [{self.height}]")
        try:
            model(self)
        except ProgramError as error:
            custom = isinstance(error.err, dict) and "Custom" in error.err
            text = f"custom program error: {error.err['Custom']:#x}" if custom else error.err
            logs.append(f"Program {program} failed: {text}")
            raise
        logs.append(f"Program {program} success")

    def log(self, text: str) -> None:
        self.outcome.logs.append(f"Program log: {text}")

    def spend(self, units: int) -> None:
        self.outcome.units += units

    def invoke(
        self,
        instruction: Instruction,
        *,
        signed_by: Pubkey | None = None,
        to: ProgramModel | None = None,
    ) -> None:
        """Runs an inner instruction, in `to` if given. It gets no right that this call lacks."""
        held: dict[Pubkey, AccountMeta] = {meta.pubkey: meta for meta in self.instruction.accounts}
        for meta in instruction.accounts:
            if (own := held.get(meta.pubkey)) is None:
                raise ProgramError("MissingAccount")
            may_sign = own.is_signer or meta.pubkey == signed_by
            if (meta.is_writable and not own.is_writable) or (meta.is_signer and not may_sign):
                raise ProgramError("PrivilegeEscalation")
        accounts = [meta.pubkey for meta in instruction.accounts]
        height = self.height + 1
        self.outcome.inner[-1].append(
            InnerInstruction(instruction.program_id, accounts, instruction.data, height)
        )
        if to is None:
            self.bank.run(instruction, self.outcome, height)
        else:
            Frame(self.bank, instruction, self.outcome, height).run(to)
