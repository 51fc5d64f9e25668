"""Ending a treasury's halt, and withdrawing fees."""
