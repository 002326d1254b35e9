"""The training task, which runs in a child process of the worker."""
