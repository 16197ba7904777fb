"""A whole job: the streams onto ranks, on one machine or under SLURM, and then the scoring."""
