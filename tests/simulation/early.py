"""Mints before their burns are final: the setting, the trouble aimed at them, and their checks."""

from collections import defaultdict

from msgspec.structs import replace

from tollway.chains.cctp import Message
from tollway.messages.calls import Burn, Mint
from tollway.messages.steps import Step, effect_key
from tollway.saga.early import inclusions_of
from tollway.saga.records import Payout
from tollway.saga.table import State

DELIVERS_EARLY = "operator: delivers early"
HIDES_A_BURN = "chain: hides a burn"

MINTS_ONCE = "Tollway mints once for a payout, however often its burn is attested"
MINTED_STANDS = "a payout that Tollway has minted is never voided"
DELIVERED = "a delivery that is shown was in a block, and in the end is the final one"


def turn_on(sim):
    settings = sim.settings
    networks = {id: replace(n, fast_transfers=True) for id, n in settings.networks.items()}
    sagas = replace(settings.sagas, early_delivery=True)
    sim.settings = replace(settings, networks=networks, sagas=sagas)


def hide_burn(sim, payout):
    """Takes the burn out of its block. It then lands again, is outbid, or reverts for good."""
    ledger = sim.ledgers[payout.network]
    for tx_hash in sim.database.tables.effects.get(effect_key(payout.id, Step.BURN), ()):
        if (receipt := ledger.receipts.get(tx_hash)) and not ledger.is_final(receipt):
            ledger._undo(receipt.height)
            sim.reach("early: the burn is reorganised away", payout.id[:10])
            if payout.advanced and sim.random.random() < 0.5:
                _reverse_pull(sim, ledger, payout)
            if sim.strikes("circle: changes its terms"):
                ledger.change_terms()
            if outage := sim.random.choice((None, "chain: congested", "chain: token paused")):
                ledger.troubles[outage] = sim.loop.now + 35


def _reverse_pull(sim, ledger, advance):
    """An advance's pull is only blocks older than its burn, so one reorganisation can take both."""
    ledger.undo_pull(payment := sim.checks.payments[advance.settlement_id])
    ledger.cancel(payment)


class EarlyChecks:
    def __init__(self, checks):
        self.checks, self.sim = checks, checks.sim
        self._once_mined = set()
        # Like a single payment, a burn that may be attested cannot be cut to a lower limit.
        self.largest_burn = 0
        # By payout: the nonces of the attestations that it has held, and our mints that landed.
        self._nonces, self._minted = defaultdict(set), set()

    def mined(self, ledger, receipt):
        if not receipt.proof:
            return
        self._once_mined.add(receipt.tx_hash)
        if isinstance(receipt.transaction.call, Burn) and self.sim.settings.sagas.early_delivery:
            self.largest_burn = max(self.largest_burn, receipt.transaction.call.amount)
        key = self.checks.effect_of.get(receipt.tx_hash)
        if not (key and isinstance(receipt.transaction.call, Mint)) or self.sim.restored:
            return
        self._minted.add(id := key.partition(":")[0])
        payout = self.checks.tables.sagas[id]
        self.sim.reached["early: minted before its burn is final"] += payout.departure is None
        spent = [nonce for nonce in self._nonces[id] if nonce in ledger.spent]
        self.checks.require(len(spent) == 1, MINTS_ONCE, id)
        self.checks.require(payout.state is not State.VOIDED, MINTED_STANDS, id)

    def saga_written(self, old, new):
        if not (isinstance(new, Payout) and old):
            return
        require, reached = self.checks.require, self.sim.reached
        before, seen = inclusions_of(old), inclusions_of(new)
        if new.attested:
            self._nonces[new.id].add(Message.decode(new.attested.message).nonce)
        # A restored journal that lacks the burn cannot know. Its treasury halts before it refunds.
        is_forgotten = self.sim.restored and f"{new.id}:burn" not in self.checks.tables.effects
        if new.state is State.VOIDED and not is_forgotten:
            require(new.id not in self._minted, MINTED_STANDS, new.id)
        require(seen.delivery_tx in (None, *self._once_mined), DELIVERED, new.id)
        if new.state is State.SETTLED and new.included:
            require(seen.delivery_tx == (new.arrival or new.departure).tx_hash, DELIVERED, new.id)
        reached["early: a delivery is taken back"] += bool(before.delivery_tx) > bool(
            seen.delivery_tx
        )
        if old.state is State.MINTING_EARLY and new.departure:
            is_reversed = (
                new.advanced
                and self.checks.tables.sagas[new.settlement_id].state is State.PULL_REVERSED
            )
            reached["early: burned for a pull that is reversed"] += bool(is_reversed)
            has_moved = (
                self.sim.iris.nonce_of(new.network, new.departure.tx_hash)
                not in self._nonces[new.id]
            )
            reached["early: the final burn has another nonce"] += has_moved
            reached["early: the final burn has another hash"] += (
                self.sim.iris.burn_of[Message.decode(new.attested.message).nonce]
                != new.departure.tx_hash
            )
