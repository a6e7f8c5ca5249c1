"""The operations of a run's first forward passes, for comparing it with another run."""
