"""A local Solana: LiteSVM behind the real JSON-RPC methods, with CCTP V2 as a model."""
