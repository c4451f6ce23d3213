"""What every route shares: bodies, access, errors, replies and OpenAPI."""
