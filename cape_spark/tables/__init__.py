"""The co-occurrence tables: the counting kernel, its Spark plan and the memory-mapped lookup."""
