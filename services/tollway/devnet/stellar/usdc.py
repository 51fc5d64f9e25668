"""USDC's Stellar Asset Contract. Accounts hold their balance in a trustline."""

from typing import Any, Final

from stellar_sdk import Asset, scval, xdr

from tollway.chains.stellar import addresses, entries
from tollway.devnet.stellar.host import (
    MAX_TTL,
    MIN_TEMPORARY_TTL,
    Host,
    HostError,
    arguments,
    require,
)

NEGATIVE_AMOUNT: Final = 8
ALLOWANCE: Final = 9
BALANCE: Final = 10
DEAUTHORIZED: Final = 11
NO_TRUSTLINE: Final = 13


def _authorized(host: Host, call: xdr.InvokeContractArgs, kinds: str) -> list[Any]:
    """The call's arguments, once the address that is the first of them has authorized it."""
    values = arguments(call.args, kinds)
    host.require_auth(values[0], call)
    return values


class Token:
    def __init__(self, issuer: str, passphrase: str) -> None:
        self.issuer = issuer
        self.asset = Asset("USDC", issuer)
        self.id = self.asset.contract_id(passphrase)
        self._name = scval.to_string(f"USDC:{issuer}")

    def invoke(self, host: Host, call: xdr.InvokeContractArgs) -> xdr.SCVal:
        match call.function_name.sc_symbol:
            case b"balance":
                return scval.to_int128(self.balance(host, *arguments(call.args, "address")))
            case b"allowance":
                amount, _ = self._allowance(host, *arguments(call.args, "address address"))
                return scval.to_int128(amount)
            case b"decimals":
                return scval.to_uint32(7)
            case b"name":
                return self._name
            case b"symbol":
                return scval.to_string("USDC")
            case b"transfer":
                self.transfer(host, *_authorized(host, call, "address recipient i128"))
            case b"transfer_from":
                self.transfer_from(host, *_authorized(host, call, "address address address i128"))
            case b"approve":
                self._approve(host, *_authorized(host, call, "address address i128 u32"))
            case b"burn":
                self.burn(host, *_authorized(host, call, "address i128"))
            case _:
                raise HostError("WasmVm", "MissingValue")
        return scval.to_void()

    def balance(self, host: Host, holder: str) -> int:
        if addresses.is_account(holder):
            return self._trustline(host, holder).balance.int64
        held = host.changes.value(self._balance_key(holder))
        return scval.from_int128(scval.from_struct(held)["amount"]) if held else 0

    def transfer(self, host: Host, sender: str, recipient: str, amount: int) -> None:
        require(amount >= 0, NEGATIVE_AMOUNT)
        receiver, muxed_id = addresses.split(recipient)
        if receiver == self.issuer:
            self.burn(host, sender, amount)
            return
        self._add(host, sender, -amount)
        self._add(host, receiver, amount)
        data = scval.to_int128(amount)
        if muxed_id is not None:
            data = scval.to_struct({"amount": data, "to_muxed_id": scval.to_uint64(muxed_id)})
        self._emit(host, "transfer", [sender, receiver], data)

    def transfer_from(self, host: Host, spender: str, owner: str, to: str, amount: int) -> None:
        allowed, until = self._allowance(host, owner, spender)
        require(amount <= allowed, ALLOWANCE)
        if amount > 0:
            self._set_allowance(host, owner, spender, allowed - amount, until)
        self.transfer(host, owner, to, amount)

    def mint(self, host: Host, receiver: str, amount: int) -> None:
        self._add(host, receiver, amount)
        self._emit(host, "mint", [receiver], scval.to_int128(amount))

    def burn(self, host: Host, holder: str, amount: int) -> None:
        require(amount >= 0, NEGATIVE_AMOUNT)
        self._add(host, holder, -amount)
        self._emit(host, "burn", [holder], scval.to_int128(amount))

    def _approve(self, host: Host, owner: str, spender: str, amount: int, until: int) -> None:
        require(amount >= 0, NEGATIVE_AMOUNT)
        ledger = host.changes.ledger
        require(until < ledger + MAX_TTL and (amount == 0 or until >= ledger), ALLOWANCE)
        self._set_allowance(host, owner, spender, amount, until)
        data = scval.to_vec([scval.to_int128(amount), scval.to_uint32(until)])
        self._emit(host, "approve", [owner, spender], data)

    def _allowance(self, host: Host, owner: str, spender: str) -> tuple[int, int]:
        stored = host.changes.value(entries.allowance(self.id, owner, spender))
        if stored is None:
            return 0, 0
        fields = scval.from_struct(stored)
        until = scval.from_uint32(fields["live_until_ledger"])
        return (scval.from_int128(fields["amount"]) if until >= host.changes.ledger else 0), until

    def _set_allowance(self, host: Host, owner: str, spender: str, amount: int, until: int) -> None:
        fields = {"amount": scval.to_int128(amount), "live_until_ledger": scval.to_uint32(until)}
        host.changes.put_value(
            entries.allowance(self.id, owner, spender),
            scval.to_struct(fields),
            max(until, host.changes.ledger + MIN_TEMPORARY_TTL - 1),
        )

    def _add(self, host: Host, holder: str, amount: int) -> None:
        if addresses.is_account(holder):
            line = self._trustline(host, holder)
            require(line.flags.uint32 & xdr.TrustLineFlags.AUTHORIZED_FLAG, DEAUTHORIZED)
            require(0 <= line.balance.int64 + amount <= line.limit.int64, BALANCE)
            line.balance = xdr.Int64(line.balance.int64 + amount)
            host.changes.put_trustline(line)
            return
        balance = self.balance(host, holder) + amount
        require(balance >= 0, BALANCE)
        fields = {
            "amount": scval.to_int128(balance),
            "authorized": scval.to_bool(True),
            "clawback": scval.to_bool(False),
        }
        host.changes.put_value(self._balance_key(holder), scval.to_struct(fields))

    def _trustline(self, host: Host, holder: str) -> xdr.TrustLineEntry:
        line = host.changes.trustline(holder, self.asset)
        if line is None:
            raise HostError("Contract", NO_TRUSTLINE)
        return line

    def _balance_key(self, holder: str) -> xdr.LedgerKey:
        return entries.contract_balance(self.id, holder)

    def _emit(self, host: Host, name: str, parties: list[str], data: xdr.SCVal) -> None:
        host.emit(self.id, name, [*map(scval.to_address, parties), self._name], data)
