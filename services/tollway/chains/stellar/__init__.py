"""Stellar: Soroban auth entries and CCTP V2."""
