"""The JetStream transport."""
