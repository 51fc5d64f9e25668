"""The way out of a leaked treasury key."""
