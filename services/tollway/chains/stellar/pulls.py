"""Whether anyone has used a buyer's authorization, or still can.

The evidence is its nonce. Using one makes a temporary ledger entry, which lives at least until the
authorization expires, and at least as long as the network keeps any temporary entry.
"""

from typing import Final

from cachetools import LRUCache, TTLCache
from stellar_sdk import scval, xdr

from tollway.chains.ports import Unavailable, Void
from tollway.chains.stellar import addresses, calls, entries, ledgers
from tollway.chains.stellar.events import ANY, event_filter, pattern
from tollway.chains.stellar.node import Node
from tollway.chains.stellar.replies import Entry, Transaction
from tollway.chains.stellar.schemes.exact import Authorization
from tollway.chains.stellar.settings import StellarNetwork
from tollway.messages.calls import Payment, Pull

ARCHIVAL_KEY: Final = entries.setting(xdr.ConfigSettingID.CONFIG_SETTING_STATE_ARCHIVAL)
MAX_WATCHED_PAYMENTS: Final = 100_000
# A longer window is not read transaction by transaction.
MAX_LISTED_LEDGERS: Final = 120
EXPIRED: Final = Void("the authorization has expired")
NONCE_SPENT: Final = Void("the payer spent the authorization's nonce on another call")


def remembered_until(expiration: int, first: int, archival: Entry | None) -> int:
    """The last ledger that surely holds the nonce, if it was used in ledger `first` or later."""
    # An entry made before the setting last changed may have been given a shorter life.
    if archival is None or archival.last_modified_ledger_seq >= first:
        return expiration
    setting = archival.data.config_setting
    lives = setting.state_archival_settings if setting else None
    return max(expiration, first + lives.min_temporary_ttl.uint32 - 1) if lives else expiration


class PullFinder:
    def __init__(self, network: StellarNetwork, node: Node) -> None:
        self._network = network
        self._node = node
        # By payment, the latest ledger that showed its nonce unused. It lets the nonce speak for
        # an authorization that lasts longer than a temporary entry.
        self._unused_at: LRUCache[str, int] = LRUCache(MAX_WATCHED_PAYMENTS)
        self._unreadable: TTLCache[str, bool] = TTLCache(
            MAX_WATCHED_PAYMENTS, ledgers.UNREADABLE_SECONDS
        )

    async def find(self, payment: Payment) -> Transaction | Void | None:
        authorization = Authorization.behind(payment)
        expiration, watched = authorization.expiration, _name(payment)
        nonce = entries.used_nonce(payment.payer, authorization.nonce)
        self._node.has_closed(payment.anchor)
        balance = entries.usdc_balance(self._network, payment.payer)
        (used, archival, held), ledger = await self._node.snapshot([nonce, ARCHIVAL_KEY, balance])
        first = max(payment.anchor, self._unused_at.get(watched, 0))
        if used is None:
            if ledger < expiration:
                self._unused_at[watched] = ledger
                return None
            is_untouched = held is not None and 0 < held.last_modified_ledger_seq < first
            if is_untouched or ledger <= remembered_until(expiration, first, archival):
                return EXPIRED
            return await self._in_history(payment, first, expiration, EXPIRED)

        # This is usually the ledger of its use, but anyone's transaction can rewrite the entry.
        last = min(used.last_modified_ledger_seq, expiration)
        if found := await self._by_events(payment, last, last):
            return found
        # A payment that we have not accepted is not worth a longer search. And an entry that
        # ends before the expiry is another call's, after which ours works again.
        if not payment.anchor or (used.live_until_ledger_seq or expiration) < expiration:
            return None
        return await self._in_history(payment, min(first, last), last, NONCE_SPENT)

    async def _in_history(
        self, payment: Payment, first: int, last: int, if_absent: Void
    ) -> Transaction | Void | None:
        """The pull in ledgers `first` to `last`, or `if_absent`, or None while that is unknown.

        Events can show the pull. Only whole ledgers can show that there was none.
        """
        if found := await self._by_events(payment, first, last):
            return found
        if last - first > MAX_LISTED_LEDGERS or _name(payment) in self._unreadable:
            return None
        if first < (await self._node.span()).oldest_ledger:
            self._node.move_on()  # Another node may hold a longer history.
            return None
        nonce = entries.used_nonce(payment.payer, Authorization.behind(payment).nonce)
        key, reached = nonce.to_xdr_bytes(), 0
        try:
            async for listed in ledgers.starting_at(self._node, first):
                if (reached := listed.ledger) > last:
                    break
                # A transaction names in its footprint every entry that it makes.
                if key in listed.envelope:
                    transaction = self._node.decode(listed)
                    if calls.proof(self._network, transaction, Pull(payment)):
                        return transaction
        except ledgers.TooManyTransactions:
            self._unreadable[_name(payment)] = True
            raise
        if reached < last:
            raise Unavailable(f"the node lists no transactions from ledger {last} on")
        return if_absent

    async def _by_events(self, payment: Payment, first: int, last: int) -> Transaction | None:
        payer, payee = map(scval.to_address, (payment.payer, addresses.base(payment.pay_to)))
        topics = pattern(scval.to_symbol("transfer"), payer, payee, ANY)
        transfers = event_filter(self._network.usdc, topics)
        oldest = (await self._node.newest_span()).oldest_ledger
        async for transaction in self._node.search([transfers], max(first, oldest), last):
            if calls.proof(self._network, transaction, Pull(payment)):
                return transaction
        return None


def _name(payment: Payment) -> str:
    return f"{payment.identity}:{Authorization.behind(payment).expiration}"
