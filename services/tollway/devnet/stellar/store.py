"""Ledger entries, and changes to them that can be thrown away."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace
from stellar_sdk import Asset, xdr

from tollway.chains.stellar import addresses, entries

MAX_INT64 = 2**63 - 1
_Change = xdr.LedgerEntryChange
_Kind = xdr.LedgerEntryChangeType


class StoredEntry(Struct, frozen=True):
    """An entry as `getLedgerEntries` shows it."""

    xdr: str
    modified: int
    # Only temporary entries run out: archival is not modelled.
    live_until: int | None = None


def _as_ledger_entry(entry: StoredEntry) -> xdr.LedgerEntry:
    data = xdr.LedgerEntryData.from_xdr(entry.xdr)
    return xdr.LedgerEntry(xdr.Uint32(entry.modified), data, xdr.LedgerEntryExt(0))


class Changes:
    """A view of the entries at one ledger. It notes the keys that it touches."""

    def __init__(self, stored: dict[str, StoredEntry], ledger: int) -> None:
        self.ledger = ledger
        self.read: set[str] = set()
        self.written: dict[str, StoredEntry | None] = {}
        self._stored = stored

    def get(self, key: xdr.LedgerKey) -> xdr.LedgerEntryData | None:
        name = key.to_xdr()
        self.read.add(name)
        entry = self.written[name] if name in self.written else self._stored.get(name)
        if entry is None or (entry.live_until or self.ledger) < self.ledger:
            return None
        return xdr.LedgerEntryData.from_xdr(entry.xdr)

    def delete(self, key: xdr.LedgerKey) -> None:
        self.written[key.to_xdr()] = None

    def rewrite(self, names: set[str]) -> None:
        """Marks entries as changed in this ledger, with the values that they have."""
        for name in (names - self.written.keys()) & self._stored.keys():
            self.written[name] = replace(self._stored[name], modified=self.ledger)

    def of_trustlines(self) -> list[xdr.LedgerEntryChange]:
        """Each written trustline's old and new state, for the meta. Call it before `commit`."""
        changes = []
        for name, entry in self.written.items():
            key = xdr.LedgerKey.from_xdr(name)
            if key.trust_line is None:
                continue
            if old := self._stored.get(name):
                changes.append(_Change(_Kind.LEDGER_ENTRY_STATE, state=_as_ledger_entry(old)))
            if old and entry:
                changes.append(_Change(_Kind.LEDGER_ENTRY_UPDATED, updated=_as_ledger_entry(entry)))
            elif entry:
                changes.append(_Change(_Kind.LEDGER_ENTRY_CREATED, created=_as_ledger_entry(entry)))
            elif old:
                changes.append(_Change(_Kind.LEDGER_ENTRY_REMOVED, removed=key))
        return changes

    def differences(self) -> Iterator[tuple[str, xdr.LedgerEntry | None, xdr.LedgerEntry | None]]:
        """Each written entry's key, and its old and new state. Call it before `commit`."""
        for name, new in self.written.items():
            old = self._stored.get(name)
            old = old if old and (old.live_until or self.ledger) >= self.ledger else None
            before, after = (_as_ledger_entry(each) if each else None for each in (old, new))
            yield name, before, after

    def commit(self) -> None:
        for name, entry in self.written.items():
            if entry is None:
                self._stored.pop(name, None)
            else:
                self._stored[name] = entry

    def _put(self, key: xdr.LedgerKey, data: xdr.LedgerEntryData, until: int | None = None) -> None:
        self.written[key.to_xdr()] = StoredEntry(data.to_xdr(), self.ledger, until)

    def account(self, address: str) -> xdr.AccountEntry | None:
        data = self.get(entries.account(address))
        return data.account if data else None

    def put_account(self, account: xdr.AccountEntry) -> None:
        kind = xdr.LedgerEntryType.ACCOUNT
        key = xdr.LedgerKey(kind, account=xdr.LedgerKeyAccount(account.account_id))
        self._put(key, xdr.LedgerEntryData(kind, account=account))

    def create_account(self, address: str, balance: int, sub_entries: int = 0) -> None:
        self.put_account(
            xdr.AccountEntry(
                account_id=addresses.to_account_id(address),
                balance=xdr.Int64(balance),
                seq_num=xdr.SequenceNumber(xdr.Int64(self.ledger << 32)),
                num_sub_entries=xdr.Uint32(sub_entries),
                inflation_dest=None,
                flags=xdr.Uint32(0),
                home_domain=xdr.String32(b""),
                thresholds=xdr.Thresholds(b"\1\0\0\0"),
                signers=[],
                ext=xdr.AccountEntryExt(0),
            )
        )

    def trustline(self, address: str, asset: Asset) -> xdr.TrustLineEntry | None:
        data = self.get(entries.trustline(address, asset))
        return data.trust_line if data else None

    def put_trustline(self, line: xdr.TrustLineEntry) -> None:
        kind = xdr.LedgerEntryType.TRUSTLINE
        key = xdr.LedgerKey(kind, trust_line=xdr.LedgerKeyTrustLine(line.account_id, line.asset))
        self._put(key, xdr.LedgerEntryData(kind, trust_line=line))

    def create_trustline(
        self, address: str, asset: Asset, balance: int = 0, limit: int = MAX_INT64
    ) -> None:
        self.put_trustline(
            xdr.TrustLineEntry(
                account_id=addresses.to_account_id(address),
                asset=asset.to_trust_line_asset_xdr_object(),
                balance=xdr.Int64(balance),
                limit=xdr.Int64(limit),
                flags=xdr.Uint32(xdr.TrustLineFlags.AUTHORIZED_FLAG.value),
                ext=xdr.TrustLineEntryExt(0),
            )
        )

    def set_authorized(self, address: str, asset: Asset, authorized: bool) -> None:
        """Freezes or thaws a trustline. No transaction does it, so its last change stays."""
        if line := self.trustline(address, asset):
            line.flags = xdr.Uint32(xdr.TrustLineFlags.AUTHORIZED_FLAG if authorized else 0)
            name = entries.trustline(address, asset).to_xdr()
            data = xdr.LedgerEntryData(xdr.LedgerEntryType.TRUSTLINE, trust_line=line)
            self.written[name] = replace(self._stored[name], xdr=data.to_xdr())

    def value(self, key: xdr.LedgerKey) -> xdr.SCVal | None:
        data = self.get(key)
        return data.contract_data.val if data and data.contract_data else None

    def put_value(self, key: xdr.LedgerKey, value: xdr.SCVal, until: int | None = None) -> None:
        place = key.contract_data
        if place is None:
            raise ValueError("not a key of contract data")
        data = xdr.ContractDataEntry(
            xdr.ExtensionPoint(0), place.contract, place.key, place.durability, value
        )
        self._put(key, xdr.LedgerEntryData(key.type, contract_data=data), until)
