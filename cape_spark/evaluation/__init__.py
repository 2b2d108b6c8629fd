"""Metrics, tuning, diagnosis and truncation measures. It drives nothing."""
