"""HTTP plumbing: routes, access, bodies and bounds. It knows no payment."""
