"""The checks that the Anchor framework makes for a program, with its errors and its logs."""

import struct
from collections.abc import Mapping
from typing import Any, Final, NoReturn

from solders.account import Account
from solders.instruction import AccountMeta, Instruction
from solders.pubkey import Pubkey
from solders.system_program import TransferParams, allocate, assign, create_account, transfer

from tollway.chains.solana.addresses import TOKEN, derived
from tollway.chains.solana.cctp import EVENT, tag
from tollway.chains.solana.tokens import TokenAccountInfo
from tollway.devnet.solana.bank import Frame, ProgramError

ERRORS: Final = {
    "InstructionFallbackNotFound": 101,
    "InstructionDidNotDeserialize": 102,
    "ConstraintMut": 2000,
    "ConstraintHasOne": 2001,
    "ConstraintRaw": 2003,
    "ConstraintSeeds": 2006,
    "ConstraintAssociated": 2009,
    "AccountDiscriminatorMismatch": 3002,
    "AccountDidNotDeserialize": 3003,
    "AccountNotEnoughKeys": 3005,
    "AccountOwnedByWrongProgram": 3007,
    "InvalidProgramId": 3008,
    "AccountNotSigner": 3010,
    "AccountNotInitialized": 3012,
}


class AnchorContext:
    """One instruction: its accounts by name, and its arguments, read in order."""

    def __init__(self, frame: Frame, errors: Mapping[str, int], name: str, accounts: str) -> None:
        """`accounts` lists their names; `:s` marks a signer, `:w` a writable one, `:sw` both."""
        self.frame = frame
        self.bank = frame.bank
        self.program = frame.instruction.program_id
        self._errors = {**ERRORS, **errors}
        self._arguments = frame.instruction.data[8:]
        frame.log(f"Instruction: {name}")

        wanted, metas = accounts.split(), frame.instruction.accounts
        self.require(len(metas) >= len(wanted), "AccountNotEnoughKeys")
        self.remaining = metas[len(wanted) :]
        self.metas: dict[str, AccountMeta] = {}
        for spec, meta in zip(wanted, metas, strict=False):
            account, _, rights = spec.partition(":")
            self.metas[account] = meta
            self.require(meta.is_signer or "s" not in rights, "AccountNotSigner", account)
            self.require(meta.is_writable or "w" not in rights, "ConstraintMut", account)

    def __getitem__(self, account: str) -> Pubkey:
        return self.metas[account].pubkey

    def fail(self, error: str, account: str | None = None) -> NoReturn:
        origin = f"caused by account: {account}" if account else "occurred"
        number = self._errors[error]
        self.frame.log(f"AnchorError {origin}. Error Code: {error}. Error Number: {number}.")
        raise ProgramError({"Custom": number})

    def require(self, condition: bool, error: str, account: str | None = None) -> None:
        if not condition:
            self.fail(error, account)

    def take(self, layout: str) -> tuple[Any, ...]:
        size = struct.calcsize(layout)
        self.require(len(self._arguments) >= size, "InstructionDidNotDeserialize")
        taken, self._arguments = self._arguments[:size], self._arguments[size:]
        return struct.unpack(layout, taken)

    def take_bytes(self) -> bytes:
        [size] = self.take("<I")
        return bytes(self.take(f"{size}s")[0])

    def owned(self, account: str, owner: Pubkey) -> Account:
        if (stored := self.bank.get(self[account])) is None:
            self.fail("AccountNotInitialized", account)
        self.require(stored.owner == owner, "AccountOwnedByWrongProgram", account)
        return stored

    def state(self, account: str, kind: str, owner: Pubkey | None = None) -> bytes:
        """The account's data after its discriminator."""
        data = self.owned(account, owner or self.program).data
        self.require(data[:8] == tag(f"account:{kind}"), "AccountDiscriminatorMismatch", account)
        return data[8:]

    def holding(self, account: str) -> TokenAccountInfo:
        if (holding := TokenAccountInfo.of(self.owned(account, TOKEN))) is None:
            self.fail("AccountDidNotDeserialize", account)
        return holding

    def seeds(self, account: str, *seeds: bytes) -> None:
        self.require(self[account] == derived(self.program, *seeds), "ConstraintSeeds", account)

    def is_program(self, account: str, program: Pubkey) -> None:
        self.require(self[account] == program, "InvalidProgramId", account)

    def store(self, account: str, kind: str, state: bytes) -> None:
        old = self.owned(account, self.program)
        data = tag(f"account:{kind}") + state
        self.bank.put(self[account], Account(old.lamports, data, old.owner))

    def init(self, account: str, payer: str, size: int) -> None:
        """Makes the account, even if someone has sent lamports to its address."""
        address, rent = self[account], self.bank.rent(size)
        old = self.bank.get(address)
        lacking = rent - old.lamports if old else rent
        funding = TransferParams(from_pubkey=self[payer], to_pubkey=address, lamports=lacking)
        if old is None:
            steps = [create_account({**funding, "space": size, "owner": self.program})]
        else:
            steps = [transfer(funding)] if lacking > 0 else []
            steps.append(allocate({"pubkey": address, "space": size}))
            steps.append(assign({"pubkey": address, "owner": self.program}))
        for step in steps:
            self.frame.invoke(step, signed_by=address)

    def emit(self, event: str, fields: bytes) -> None:
        self.seeds("event_authority", b"__event_authority")
        authority = AccountMeta(self["event_authority"], is_signer=True, is_writable=False)
        call = Instruction(self.program, EVENT + tag(f"event:{event}") + fields, [authority])
        self.frame.invoke(call, signed_by=authority.pubkey, to=lambda frame: None)
