"""Candidate sources: each proposes items for a batch of requests."""
