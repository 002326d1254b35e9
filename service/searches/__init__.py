"""Searches for a job's best settings, whose trials are ordinary jobs."""
