"""Verifying a payment, accepting it once, and handing out its one success."""
