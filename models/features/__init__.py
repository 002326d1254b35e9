"""Feature encoding: one encoder for each kind of column, and the preprocessor over them."""
