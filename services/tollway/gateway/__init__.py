"""Verifies payments, accepts each once, and answers queries."""
