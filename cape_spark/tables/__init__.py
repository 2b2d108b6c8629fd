"""`cape build-tables`: the counting kernel and its Spark plan."""
