"""The worker process, which takes jobs from the queue. Only its children import torch."""
