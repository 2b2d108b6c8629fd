"""Semantic IDs and a TIGER backbone, for users who have no model."""
