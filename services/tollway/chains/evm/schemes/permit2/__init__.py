"""Payments through Permit2 and a proxy of x402: under `exact`, and `upto`."""
