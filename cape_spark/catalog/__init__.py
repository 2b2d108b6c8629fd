"""The items: their indexes, semantic IDs and trie, and which may be listed."""
