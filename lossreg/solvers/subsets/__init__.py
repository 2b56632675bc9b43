"""Searches over subsets of the columns."""
