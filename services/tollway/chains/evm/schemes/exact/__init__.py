"""x402's `exact` scheme, paid with an EIP-3009 authorization."""
