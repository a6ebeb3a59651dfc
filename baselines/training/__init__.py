"""The trainer of all trainable adapters. Creating an adapter or reading a checkpoint does not import torch."""
