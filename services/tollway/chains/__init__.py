"""One adapter per chain family, behind the protocols in `ports`."""
