"""The settings of a job, as users write them. Nothing here imports torch."""
