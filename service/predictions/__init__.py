"""Predictions, over one scoring function."""
