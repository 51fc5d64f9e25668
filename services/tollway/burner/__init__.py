"""Sends everything that leaves a treasury: burns, transfers and refunds."""
