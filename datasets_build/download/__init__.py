"""Downloads upstream files and extracts archives."""
