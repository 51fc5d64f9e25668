"""Local chains and stand-ins. No service imports this package."""
