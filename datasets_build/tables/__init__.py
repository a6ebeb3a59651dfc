"""Reads users' tables in every supported format, maps their columns to a task, and validates their cells."""
