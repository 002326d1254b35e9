"""What every process needs to run: logging, shared resources and child processes."""
