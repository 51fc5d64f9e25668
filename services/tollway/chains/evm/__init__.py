"""EVM chains: pulls of USDC, and CCTP V2."""
