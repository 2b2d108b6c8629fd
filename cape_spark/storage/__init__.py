"""Runs, publishing and each node's file cache."""
