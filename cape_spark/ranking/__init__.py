"""Expansion and the rankers, over batches of users. No Spark."""
