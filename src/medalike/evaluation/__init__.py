"""Measures how well methods retrieve, classify and segment."""
