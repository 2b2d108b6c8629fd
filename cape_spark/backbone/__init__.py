"""Generative recommenders: prompts, the ID trie, search and scoring. No Spark."""
