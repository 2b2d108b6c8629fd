"""The features and the net of a fitted ranker."""
