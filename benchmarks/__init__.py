"""Measurements on the local stack. docs/performance.md has the figures and the method."""
