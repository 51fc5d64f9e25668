"""The operators' web console: pages made on the server."""
