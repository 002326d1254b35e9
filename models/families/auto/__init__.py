"""`auto`: a family made of others, which validates each and serves the best."""
