"""What Circle can set in its contracts. Each value is a ledger entry, as it is there."""

from typing import Any

from stellar_sdk import scval, xdr

from tollway.chains.stellar import entries
from tollway.devnet.stellar.store import Changes


class Controls:
    def __init__(self, changes: Changes, messenger: str, token: str) -> None:
        self._changes = changes
        self._messenger = messenger
        self._burn_limit = _key(messenger, "BurnLimit", token)
        self._min_fee = _key(messenger, "MinFeeByBurnToken", token)

    def is_paused(self, contract: str) -> bool:
        return bool(self._read(_key(contract, "Paused"), False))

    def set_paused(self, contract: str, paused: bool) -> None:
        self._changes.put_value(_key(contract, "Paused"), scval.to_bool(paused))

    def is_denylisted(self, account: str) -> bool:
        return bool(self._read(_key(self._messenger, "Denylist", account), False))

    def set_denylisted(self, account: str, listed: bool) -> None:
        self._changes.put_value(_key(self._messenger, "Denylist", account), scval.to_bool(listed))

    def burn_limit(self, unless_set: int) -> int:
        """The most that one burn may carry, with seven decimals."""
        return int(self._read(self._burn_limit, unless_set))

    def set_burn_limit(self, amount: int) -> None:
        self._changes.put_value(self._burn_limit, scval.to_int128(amount))

    def min_fee(self) -> int:
        """In parts per ten million."""
        return int(self._read(self._min_fee, 0))

    def set_min_fee(self, parts: int) -> None:
        self._changes.put_value(self._min_fee, scval.to_int128(parts))

    def _read(self, key: xdr.LedgerKey, default: object) -> Any:
        value = self._changes.value(key)
        return default if value is None else scval.to_native(value)


def _key(contract: str, name: str, address: str | None = None) -> xdr.LedgerKey:
    subject = scval.to_address(address) if address else None
    return entries.contract_data(contract, scval.to_enum(name, subject))
