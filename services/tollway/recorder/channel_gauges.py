"""Exports what the channels hold, and how long their work has waited."""

from typing import Final

from prometheus_client import Gauge

from tollway.runtime.process import Process
from tollway.store.channels import backlogs


def _by_network(name: str, meaning: str) -> Gauge:
    return Gauge(f"tollway_{name}", meaning, ["network"])


OPEN: Final = _by_network("channels_open", "They hold money that is not credited")
UNSWEPT: Final = _by_network("unswept_usdc", "Credited, and still in the channel contract")
UNREAD: Final = _by_network("channel_unread_seconds", "The longest, of those with money")
UNCREDITED: Final = _by_network("claim_uncredited_seconds", "Since the oldest was seen")
WITHDRAWING: Final = _by_network("withdrawal_unclaimed_seconds", "Its best voucher is not claimed")
SENDING: Final = _by_network("channel_call_sending_seconds", "The oldest that is in no block")
AWAITING_SWEEP: Final = _by_network("payout_awaiting_sweep_seconds", "Since the oldest was made")


async def read_channels(process: Process) -> None:
    networks = process.settings.networks
    for backlog in await backlogs.by_network(process.database, networks):
        id = backlog.network
        OPEN.labels(id).set(backlog.open_channels)
        UNSWEPT.labels(id).set(backlog.unswept / 10 ** networks[id].decimals)
        for gauge, since in (
            (UNREAD, backlog.unread_since),
            (UNCREDITED, backlog.uncredited_since),
            (WITHDRAWING, backlog.withdrawing_since),
            (SENDING, backlog.sending_since),
            (AWAITING_SWEEP, backlog.awaiting_sweep_since),
        ):
            gauge.labels(id).set(max((backlog.now - since).total_seconds(), 0) if since else 0)
