"""A run's life: its record, checks, publishing and pruning."""
