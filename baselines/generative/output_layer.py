"""Keeps a language model's output layer in fp32, under any precision and device map."""

from typing import Any

from accelerate.utils import align_module_device
from torch import nn

from baselines.backbones.kernels import Float32Linear


def keep_logits_in_fp32(model: Any) -> None:
    """Replace the output layer of the transformers language `model` with a `Float32Linear` that is never offloaded."""
    output_layer = model.get_output_embeddings()
    for name in [name for name, layer in model.named_modules() if layer is output_layer and type(layer) is nn.Linear]:
        with align_module_device(output_layer):
            model.set_submodule(name, Float32Linear(output_layer))
