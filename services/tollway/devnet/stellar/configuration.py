"""The network's own settings, which clients read as ledger entries."""

from functools import cache
from typing import Any, Final

from stellar_sdk import xdr

from tollway.chains.stellar import entries
from tollway.devnet.stellar.host import MAX_TTL, MIN_TEMPORARY_TTL
from tollway.devnet.stellar.store import StoredEntry

TIMING: Final = xdr.ConfigSettingID.CONFIG_SETTING_SCP_TIMING
ARCHIVAL: Final = xdr.ConfigSettingID.CONFIG_SETTING_STATE_ARCHIVAL
TIMING_KEY: Final = entries.setting(TIMING).to_xdr()


@cache
def settings(block_seconds: float) -> dict[str, StoredEntry]:
    """The entries for ledger time and archival, by key. Unused fields hold dummy values."""
    ledger_time, second = xdr.Uint32(round(block_seconds * 1000)), xdr.Uint32(1000)
    timing = xdr.ConfigSettingSCPTiming(ledger_time, second, second, second, second)
    one = xdr.Uint32(1)
    archival = xdr.StateArchivalSettings(
        max_entry_ttl=xdr.Uint32(MAX_TTL),
        min_temporary_ttl=xdr.Uint32(MIN_TEMPORARY_TTL),
        min_persistent_ttl=xdr.Uint32(MAX_TTL),
        persistent_rent_rate_denominator=xdr.Int64(1),
        temp_rent_rate_denominator=xdr.Int64(1),
        max_entries_to_archive=one,
        live_soroban_state_size_window_sample_size=one,
        live_soroban_state_size_window_sample_period=one,
        eviction_scan_size=one,
        starting_eviction_scan_level=one,
    )
    return {
        TIMING_KEY: _stored(TIMING, contract_scp_timing=timing),
        entries.setting(ARCHIVAL).to_xdr(): _stored(ARCHIVAL, state_archival_settings=archival),
    }


def _stored(name: xdr.ConfigSettingID, **value: Any) -> StoredEntry:
    setting = xdr.ConfigSettingEntry(name, **value)
    data = xdr.LedgerEntryData(xdr.LedgerEntryType.CONFIG_SETTING, config_setting=setting)
    return StoredEntry(data.to_xdr(), modified=1)
