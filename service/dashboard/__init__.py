"""The dashboard: server-rendered pages at `/`, which call the same operations as the API."""
