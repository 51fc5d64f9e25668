"""Submits buyers' authorizations."""
