"""x402 and MPP on the wire. Pure."""
