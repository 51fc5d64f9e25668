"""A network's treasuries, what each is used for, and which may sign. Pure."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum, auto

from msgspec import Struct

from tollway.chains.families import family_of
from tollway.chains.network import Network
from tollway.chains.tags import tagged
from tollway.saga.postings import Posting, opening_postings
from tollway.saga.records import Payout, Purpose


class Standing(StrEnum):
    # Its books are open and it is guarded. It takes no payment and pays none.
    STANDBY = auto()
    # It is advertised, and pays all that is owed.
    CURRENT = auto()
    # It takes payments until its overlap ends, and its balance is moved to the current one.
    RETIRING = auto()
    # Someone else has its key. It takes no payment, and what they sign stops no other treasury.
    LEAKED = auto()


class TreasuryRow(Struct, frozen=True, kw_only=True):
    network: str
    address: str
    # What its attempts, halts and events are stored under: its address, or empty for the first.
    tag: str = ""
    opened_at: datetime
    opening_balance: int
    opening_cursor: str
    signings_cursor: str
    history_cursor: str | None = None
    moved: int = 0
    surplus: int = 0
    cleared_epoch: str
    epoch: str
    # Its transactions that the journal lacks or calls void, and that no one has accounted for.
    unknown: list[str]
    # Those of them that the journal calls void.
    refuted: list[str] = []

    standing: Standing = Standing.CURRENT
    accepted_until: datetime | None = None
    # By the database's clock. None unless it has been replaced.
    overlap_seconds_left: float | None = None
    # It was replaced, and may leave the settings.
    is_closed: bool = False
    # What keeps a replaced treasury from closing, or what was given up to close it.
    remaining: str = ""
    # How long ago a burner that holds its key found it set up. None for the first, and for never.
    ready_seconds_ago: float | None = None

    @property
    def state(self) -> str:
        if self.unknown:
            return "halted"
        return "open" if self.cleared_epoch == self.epoch else "checking"

    @property
    def balance(self) -> int:
        """What the chain showed where its history was last copied to."""
        return self.opening_balance + self.moved + self.surplus

    def opening_postings(self, decimals: int) -> list[Posting]:
        name = tagged("opening", self.tag)
        return opening_postings(self.network, self.opening_balance, decimals, name)

    @property
    def is_replaced(self) -> bool:
        return self.standing in (Standing.RETIRING, Standing.LEAKED)

    @property
    def is_given_up(self) -> bool:
        return self.is_closed and bool(self.remaining)

    @property
    def is_accepted(self) -> bool:
        """Whether its standing lets it take a new payment."""
        if self.standing is Standing.RETIRING:
            return (self.overlap_seconds_left or 0) > 0 and not self.is_closed
        return self.standing is Standing.CURRENT

    @property
    def halts_for_all(self) -> list[str]:
        """Its unknown transactions that may have paid what the current treasury would pay again.

        A database that knows of a replacement knows every payout that the old treasury signed. It
        may lack a fee bump of one, but then that payout's attempt is found landed or stays open.
        """
        return self.refuted if self.is_replaced else self.unknown


def same_address(network: str, one: str, other: str) -> bool:
    if family_of(network).addresses_ignore_case:
        return one.lower() == other.lower()
    return one == other


def listed_as(network: Network, address: str) -> str | None:
    """Returns the settings' spelling of a treasury's address, or None if they do not allow it."""
    listed = network.treasury_addresses
    return next((each for each in listed if same_address(network.id, each, address)), None)


class Roster(Struct, frozen=True):
    """A network's treasuries whose books are open, oldest first, whether listed or not."""

    network: Network
    rows: Sequence[TreasuryRow] = ()

    def find(self, address: str) -> TreasuryRow | None:
        id = self.network.id
        return next((row for row in self.rows if same_address(id, row.address, address)), None)

    def tagged(self, tag: str) -> TreasuryRow | None:
        return next((row for row in self.rows if row.tag == tag), None)

    def tag_of(self, address: str) -> str:
        """The tag that a treasury has, or will have once its books are open."""
        first, id = self.tagged(""), self.network.id
        if same_address(id, address, first.address if first else self.network.treasury):
            return ""
        return address.lower() if family_of(id).addresses_ignore_case else address

    @property
    def listed(self) -> list[TreasuryRow]:
        return [row for row in self.rows if listed_as(self.network, row.address)]

    @property
    def current(self) -> TreasuryRow | None:
        """None before a burner has run, after a leak, and if these settings do not list it."""
        return next((row for row in self.listed if row.standing is Standing.CURRENT), None)

    def is_current(self, address: str) -> bool:
        return self.current is not None and self.find(address) == self.current

    @property
    def advertised(self) -> str | None:
        """The address for `payTo`, as the settings spell it."""
        if not self.rows:
            return self.network.treasury
        return listed_as(self.network, self.current.address) if self.current else None

    @property
    def being_emptied(self) -> list[TreasuryRow]:
        """Replaced treasuries that may hold, or may have lost, some of what is owed."""
        return [row for row in self.rows if row.is_replaced and not row.is_closed]

    @property
    def halts(self) -> list[str]:
        """The unknown transactions that stop every payout on the network."""
        return [tx_hash for row in self.rows for tx_hash in row.halts_for_all]

    @property
    def is_checking(self) -> bool:
        """One on standby counts: a restored database may have forgotten that it became current."""
        return any(row.cleared_epoch != row.epoch for row in self.listed if not row.is_replaced)

    @property
    def state(self) -> str:
        """Whether the network's payouts can be signed, in the words of `TreasuryRow.state`."""
        if not self.rows:
            return "unopened"
        if self.halts or self.current is None:
            return "halted"
        return "checking" if self.is_checking else "open"

    def takes_claims(self, address: str) -> bool:
        """Whether what channels pay this treasury can be counted on to reach the current one.

        A thief could claim its own deposits, be paid for them, and take them back with the key.
        """
        row = self.find(address)
        is_lost = row is not None and (row.standing is Standing.LEAKED or row.is_given_up)
        return listed_as(self.network, address) is not None and not is_lost

    def why_unavailable(self, address: str) -> str | None:
        """Why a new payment into this treasury must be refused, to follow "the treasury on N"."""
        row = self.find(address)
        if row is None:
            return "has not been opened by a burner yet"
        if not (row.is_accepted and listed_as(self.network, address)):
            return f"is not {address}" + (f": pay {self.advertised}" if self.advertised else "")
        if row.unknown or self.halts:
            return "is halted"
        return None if self.current else "has no successor that this replica knows"

    def why_cannot_sign(self, row: TreasuryRow | None, *, pays_debt: bool) -> str | None:
        """Why the treasury may store no fresh bytes. Upkeep and its own transfers pay no debt."""
        if row is None:
            return "the treasury's opening balance is not recorded yet"
        if pays_debt and row.standing is not Standing.CURRENT:
            return f"{row.address} is not the current treasury"
        if row.standing is Standing.LEAKED:
            # What is left is taken out in a race with whoever halts it.
            return None
        if unknown := [*row.unknown, *(self.halts if pays_debt else ())]:
            return f"the treasury is halted: the journal does not know {unknown[0]}"
        if row.cleared_epoch != row.epoch or (pays_debt and self.is_checking):
            return "the database restarted, so the treasury's history is being checked"
        return None

    def why_cannot_make(self, row: TreasuryRow | None, transfer: Payout) -> str | None:
        """Why the treasury may not sign a transfer that names the treasury that must send it."""
        if row is None or row != self.find(transfer.treasury or ""):
            return f"only {transfer.treasury} may send it"
        if transfer.purpose is Purpose.MOVE and not self.is_current(transfer.wallet):
            return f"{transfer.wallet} is not the current treasury"
        return self.why_cannot_sign(row, pays_debt=row.standing is Standing.CURRENT)

    def why_settings_are_wrong(self) -> str | None:
        """Why no service may start with these settings, beginning with the setting's name."""
        network, where = self.network, f'networks."{self.network.id}"'
        for row in self.rows:
            is_unreplaced_first = row.standing is Standing.CURRENT and not row.tag
            if is_unreplaced_first and not same_address(network.id, row.address, network.treasury):
                return (
                    f"{where}.treasury: expected {row.address}, whose books this database keeps, "
                    f"not {network.treasury}. Set it back, or use a new database. To replace it, "
                    "list the new one in otherTreasuries and run `tollway treasury replace`"
                )
            if not listed_as(network, row.address) and (why := _why_needed(row)):
                return f"{where}.otherTreasuries: expected {row.address} here or as treasury: {why}"
        return None


def _why_needed(row: TreasuryRow) -> str | None:
    if row.standing is Standing.CURRENT:
        return "it is the current treasury"
    if row.halts_for_all:
        return f"it is halted by {row.halts_for_all[0]}"
    if row.is_replaced and not row.is_closed:
        return f"it is not closed yet, since {row.remaining or 'no burner has looked at it'}"
    return None
