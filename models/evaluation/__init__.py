"""Judging a model: metrics, prediction intervals, attribution and leakage."""
