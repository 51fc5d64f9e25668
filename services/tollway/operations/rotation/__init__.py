"""Where the rotation of each key stands, and what to do next. It asks no chain."""
