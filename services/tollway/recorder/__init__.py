"""Writes the ledger and reconciles it with the chains."""
