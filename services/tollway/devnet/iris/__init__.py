"""A stand-in for Circle's attestation service, over the local chains."""
