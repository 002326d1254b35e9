"""The training loop, with its losses, solvers, optimizers and callbacks."""
