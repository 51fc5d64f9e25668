"""The only service that advances a saga."""
