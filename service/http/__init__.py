"""The HTTP plumbing that all features share: access, errors, bodies, routers and middleware."""
