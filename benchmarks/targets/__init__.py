"""The run that `scripts/bench` makes: each target, met or missed, and a month's bill."""
