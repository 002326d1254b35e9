"""Validation: which rows a job trains on, and which it holds out."""
