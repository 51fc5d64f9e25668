"""EVM chains: EIP-3009 pulls and CCTP V2."""
