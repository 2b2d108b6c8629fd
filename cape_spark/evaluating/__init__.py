"""`cape evaluate`: tuning, metrics and the verdict."""
