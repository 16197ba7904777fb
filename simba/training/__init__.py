"""Training: the loop, its checkpoints, and running it on several ranks."""
