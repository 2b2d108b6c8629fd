"""CAPE on Spark: co-occurrence counts win back a generative recommender's long tail."""
