"""Publishes datasets to the Hugging Face Hub, and restores them."""
