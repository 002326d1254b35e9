"""Predictions: three protocols in front of one inference handler and one scoring function."""
