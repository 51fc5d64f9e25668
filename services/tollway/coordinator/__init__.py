"""The service that takes sagas through their steps."""
