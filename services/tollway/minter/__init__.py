"""Delivers attested messages on the seller's chain."""
