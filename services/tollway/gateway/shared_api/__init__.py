"""Handlers that both the seller API and the admin API serve."""
