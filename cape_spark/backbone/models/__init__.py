"""The built-in families, and the layers that they share."""
