"""The mathematics of linear models: exact solvers, penalties and inference."""
