"""The fast path for SmolVLM in fp32 on a CPU: oneDNN's fused kernels. The vision tower is most of an image's cost."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from baselines.backbones.kernels import apply_onednn_linear, is_onednn_faster


class PackedLinear(nn.Module):
    """A linear layer that stores its weight in oneDNN's layout, which avoids a conversion on each call."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), 1024)
        self.bias = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        """Apply the linear layer to `x`."""
        return apply_onednn_linear(x, self.packed, self.bias)


def pack_layers(model: Any) -> list[Any]:
    """Replace the linear layers of `model` with `PackedLinear`, and return its vision layers.

    Return an empty list, and change nothing, if the fast path does not support `model` or is not faster.
    """
    config = model.config
    if config.model_type not in ("idefics3", "smolvlm") or config.vision_config.hidden_act != "gelu_pytorch_tanh":
        return []
    is_cpu_fp32 = all(weight.is_cpu and weight.dtype is torch.float32 for weight in model.parameters())
    if not (is_cpu_fp32 and is_onednn_faster()):
        return []
    for name in [name for name, layer in model.named_modules() if type(layer) is nn.Linear and ".layers." in name]:
        model.set_submodule(name, PackedLinear(model.get_submodule(name)))
    return list(model.base_model.vision_model.encoder.layers)


@contextmanager
def use_fused_layers(layers: list[Any]) -> Iterator[None]:
    """Replace the `forward` of the vision `layers` during the block. Outside it, they serve as the reference."""
    with ExitStack() as stack:
        for layer in layers:
            layer.forward = partial(_run_vision_layer, layer)
            stack.callback(delattr, layer, "forward")
        yield


def _run_vision_layer(layer: Any, x: Tensor, attention_mask: Tensor | None = None, **options: Any) -> Any:
    """Apply the vision `layer` to `x` with fused kernels. With an `attention_mask`, use the layer's standard pass."""
    if attention_mask is not None:
        return type(layer).forward(layer, x, attention_mask, **options)
    x = x.contiguous()  # (tiles, patches, width); the patch embedding leaves it transposed
    attention = layer.self_attn
    x = attention.out_proj(torch.stack([_attend(attention, tile) for tile in layer.layer_norm1(x)])).add_(x)
    hidden = apply_onednn_linear(layer.layer_norm2(x), layer.mlp.fc1.packed, layer.mlp.fc1.bias, gelu=True)
    return layer.mlp.fc2(hidden).add_(x)


def _attend(attention: Any, x: Tensor) -> Tensor:
    """Apply self-attention to one tile `x`, head by head with oneDNN. torch's attention uses the slower BLAS."""
    projected = attention.q_proj(x).mul_(attention.scale), attention.k_proj(x), attention.v_proj(x)
    heads = []
    for queries, keys, values in zip(*(tensor.split(attention.head_dim, dim=1) for tensor in projected), strict=True):
        logits = apply_onednn_linear(queries.contiguous(), keys.contiguous())
        heads.append(apply_onednn_linear(torch.softmax(logits, dim=1, out=logits), values.T.contiguous()))
    return torch.cat(heads, dim=1)
