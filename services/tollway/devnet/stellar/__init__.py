"""A model of a Stellar network behind the real RPC methods, over real XDR and signatures."""
