"""Writes and reads a dataset directory: its manifest, card, Parquet tables and images."""
