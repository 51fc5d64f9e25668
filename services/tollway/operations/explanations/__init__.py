"""A settlement, a payout or a refund in plain words. All but `reader.py` is pure."""
