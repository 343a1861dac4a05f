"""Recipes with neural extractors: each paper as a sequence of systems, one for each row of its table."""
