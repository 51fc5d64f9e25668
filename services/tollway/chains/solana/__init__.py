"""Solana: sponsored token transfers and CCTP V2."""
