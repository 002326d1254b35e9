"""The numerical library: tables in, predictors out."""
