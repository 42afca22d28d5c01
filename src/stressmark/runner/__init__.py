"""The plan, the executors that run its units, and requirements."""
