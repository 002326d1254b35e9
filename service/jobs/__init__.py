"""Training jobs: submitted through the API, run by workers."""
