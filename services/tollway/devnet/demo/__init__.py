"""One payment through a local stack, told as it happens."""
