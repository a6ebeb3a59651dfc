"""Paired statistical comparisons of results."""
