"""x402's `batch-settlement` scheme: payment channels, funded with an EIP-3009 authorization."""
