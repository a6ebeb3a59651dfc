"""Metrics, ranks and statistics, as pure functions of arrays."""
