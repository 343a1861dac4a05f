"""Grouping unlabelled vectors by speaker."""
