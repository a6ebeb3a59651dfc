"""Errors, logging, console output, hashing and file I/O that all five packages use."""
