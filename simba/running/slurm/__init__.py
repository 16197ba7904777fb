"""Runs a whole training job inside one SLURM allocation."""
