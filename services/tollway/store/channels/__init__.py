"""Channels, the calls to their contract, their final claims, and the sweeps of those."""
