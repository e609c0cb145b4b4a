"""Runs the search pipeline on a stored archive."""
