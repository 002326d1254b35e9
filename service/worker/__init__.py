"""The worker process, which takes jobs from the queue. It never imports torch."""
