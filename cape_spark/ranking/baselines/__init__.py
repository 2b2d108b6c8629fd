"""What the rankers are compared with. `refresh` runs none of these."""
