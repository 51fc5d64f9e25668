"""Tollway: a self-hosted facilitator for x402 and MPP payments."""
