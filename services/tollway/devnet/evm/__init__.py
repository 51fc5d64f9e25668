"""A local EVM chain: anvil, the real USDC code and stand-ins for CCTP."""
