"""Renders comparisons and the catalogue as text, LaTeX and plots."""
