"""Backbones: the pretrained dual encoders that adapters are built on. Importing this package does not import torch."""

from baselines.backbones.backbone import DEFAULT_BACKBONE, Backbone

__all__ = ["DEFAULT_BACKBONE", "Backbone"]
