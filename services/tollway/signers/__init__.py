"""Clients of the places that keep a key and sign with it: an HSM, a cloud KMS, or Vault."""
