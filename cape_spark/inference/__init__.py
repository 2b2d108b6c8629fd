"""Runs the backbone and the ranking over partitions of users."""
