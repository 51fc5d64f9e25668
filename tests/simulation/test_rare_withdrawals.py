"""Aims the simulation at withdrawals and refunds that chance seldom meets."""

import asyncio
from itertools import islice

import pytest
from msgspec.structs import replace

from tests.simulation.chance import Violation
from tests.simulation.channel_checks import ChannelChecks
from tests.simulation.channel_contract import EndWithdrawal, StartWithdrawal
from tests.simulation.channel_users import CHANNELS, REFUNDS, WITHDRAW_DELAY, WITHDRAWS, Session
from tests.simulation.rotation import REPLACES
from tests.simulation.test_planted_channel_faults import calm_worlds
from tollway.puller.channel_calls import ChannelCalls
from tollway.saga.channels.calls import CallStatus, ChannelRefund

JUST_BEFORE_FINAL_SECONDS = 15.9


def replace_treasuries_as_buyers_withdraw(runs):
    for world in islice(calm_worlds([CHANNELS, REPLACES, WITHDRAWS]), runs):
        world.odds[WITHDRAWS] = 1
        ledger = world.channel_ledger
        ledger.network = replace(ledger.network, treasury_watch_seconds=5)
        world.play()


def mine_again(ledger, height):
    if not ledger.channels.undone:
        undone = [r.transaction for r in ledger.receipts.values() if r.height >= height]
        ledger._undo(height)
        for transaction in undone:
            ledger.submit(transaction)


@pytest.mark.xfail(raises=Violation, strict=True, reason="a change is final by its first height")
def test_a_treasury_stays_open_for_a_withdrawal_that_was_mined_again(monkeypatch):
    ran = ChannelChecks.ran

    def ran_and_undone(self, version, signer):
        ran(self, version, signer)
        if isinstance(version.work, EndWithdrawal):
            ledger = self.sim.channel_ledger
            self.sim.outside(JUST_BEFORE_FINAL_SECONDS, mine_again, ledger, version.height)

    monkeypatch.setattr(ChannelChecks, "ran", ran_and_undone)
    # About one run in twenty meets it.
    replace_treasuries_as_buyers_withdraw(runs=200)


def test_a_refund_that_was_mined_again_is_final_only_in_its_new_block(monkeypatch):
    ran, update = ChannelChecks.ran, ChannelCalls._store_all
    heights, finals = {}, []

    def ran_and_undone(self, version, signer):
        ran(self, version, signer)
        if isinstance(version.work, ChannelRefund):
            ledger = self.sim.channel_ledger
            heights[version.work.channel_id, version.work.nonce] = version.height
            self.sim.outside(JUST_BEFORE_FINAL_SECONDS, mine_again, ledger, version.height)

    def note_finals(self, changes):
        for _, call in changes:
            if call.status is CallStatus.FINAL and isinstance(call.task, ChannelRefund):
                finals.append(
                    (heights[call.task.channel_id, call.task.nonce], self._contract.ledger.final)
                )
        return update(self, changes)

    monkeypatch.setattr(ChannelChecks, "ran", ran_and_undone)
    monkeypatch.setattr(ChannelCalls, "_store_all", note_finals)
    for world in islice(calm_worlds([CHANNELS, REFUNDS]), 20):
        world.odds[REFUNDS] = 1
        world.play()
    assert finals
    assert [(height, final) for height, final in finals if height > final] == []


def test_a_seller_can_empty_a_channel_whose_withdrawal_never_ends(monkeypatch):
    async def start_and_leave(self):
        await self.users.send(self.config.payer, StartWithdrawal(self.id, self._state.unclaimed))
        await asyncio.sleep(WITHDRAW_DELAY)
        self._is_withdrawing = False

    monkeypatch.setattr(Session, "_withdraw", start_and_leave)
    replace_treasuries_as_buyers_withdraw(runs=30)
