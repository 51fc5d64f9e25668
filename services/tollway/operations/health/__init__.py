"""Whether each network can take payments and pay out, and what needs an operator."""
