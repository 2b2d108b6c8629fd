"""`cape audit`: what truncation costs."""
