"""HTTP plumbing: routes, authentication, request bodies and limits on load."""
