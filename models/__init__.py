"""The numerical library: a table and a job in, a predictor out. It knows no HTTP and no SQL."""
