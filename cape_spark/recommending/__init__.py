"""`cape recommend` and `cape refresh`: a list for every user."""
