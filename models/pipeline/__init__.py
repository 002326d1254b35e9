"""A job from request to trained model: `plan` fills in its defaults, and `train` runs it."""
