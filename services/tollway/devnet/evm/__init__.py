"""A local EVM chain: anvil, the real USDC and Permit2, and stand-ins for CCTP and x402."""
