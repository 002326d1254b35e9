"""The statistics of a typed column, and the warnings that they give rise to."""
