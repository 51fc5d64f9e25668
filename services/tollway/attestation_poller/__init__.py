"""Asks Circle's Iris for attestations, inside one shared rate budget."""
