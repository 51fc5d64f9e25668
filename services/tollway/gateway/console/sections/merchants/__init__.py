"""The list of merchants, and all that is below /merchants/{id}."""
