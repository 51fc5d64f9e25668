"""What `tollway check` looks at. Nothing here writes to a server or signs."""
