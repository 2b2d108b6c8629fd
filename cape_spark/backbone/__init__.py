"""Generative recommenders: checkpoints, prompts, search and scoring."""
