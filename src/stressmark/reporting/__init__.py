"""Reports, made from a run folder and nothing else."""
