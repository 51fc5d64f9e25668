"""Sanctions screening: a list file and a vendor's hook, for the gateway and the burner."""
