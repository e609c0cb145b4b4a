"""Retrieval methods, and the table of their names."""
