"""Reads what an EVM treasury has received and signed."""
