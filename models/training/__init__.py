"""One loop, and the objectives and optimizers that it drives."""
