"""Fast paths: exact replacements for a model's forward pass, and their verification against it."""
