"""Candidate sources, pools and rankers, over batches of requests. No Spark."""
