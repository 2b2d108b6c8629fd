"""Logs and semantic IDs in; events, items, histories and splits out."""
