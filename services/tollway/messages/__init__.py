"""Everything that travels on the bus."""
