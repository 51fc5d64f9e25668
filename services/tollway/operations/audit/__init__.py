"""Compares the ledger, the journal and the chains."""
