"""What every route shares: access, errors, bodies and observability."""
