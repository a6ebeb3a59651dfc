"""Shortens the time before a model is loaded: it defers unused imports, and initialises CUDA during the others."""

import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

lazy import torch

# These import timm, transformers and torch._dynamo, which take most of open_clip's import time. A plain ViT uses none.
_DEFERRED_MODULES = frozenset(
    {
        "open_clip.hf_model",
        "open_clip.loss",
        "open_clip.naflex_genlap_model",
        "open_clip.naflex_genlip_model",
        "open_clip.push_to_hf_hub",
        "open_clip.task",
        "open_clip.timm_model",
        "torch._dynamo.utils",
    }
)


class _DeferringLoader(SourceFileLoader):
    """Loads a module whose imports of `_DEFERRED_MODULES` are lazy. Unlike `sys.set_lazy_imports`, it is not global."""

    def exec_module(self, module: ModuleType) -> None:
        """Declare the lazy imports of `module`, and execute it."""
        vars(module)["__lazy_modules__"] = _DEFERRED_MODULES
        super().exec_module(module)

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Return the spec of the module `name` with this loader, or `None` to leave it to the other finders."""
        if name.partition(".")[0] != "open_clip" and name != "torchvision.ops.roi_align":
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = cls(name, spec.loader.path)
        return spec


def import_open_clip() -> None:
    """Import open_clip. Each of `_DEFERRED_MODULES` is imported when a model first uses it."""
    finder = _DeferringLoader
    sys.meta_path.insert(0, finder)
    try:
        import_module("open_clip")
    finally:
        sys.meta_path = [other for other in sys.meta_path if other is not finder]  # a thread may be iterating over it


def import_model_library(uses_open_clip: bool, device: str) -> None:
    """Import open_clip if `uses_open_clip`, or else transformers, while a thread initialises a CUDA `device`."""
    if ("open_clip" if uses_open_clip else "transformers.modeling_utils") in sys.modules:
        return
    with ThreadPoolExecutor(1) as executor:
        if device.startswith("cuda"):  # an error is ignored here, since the model's first call raises it again
            executor.submit(_warm_up_device, torch.empty(0, device=device).device)
        if uses_open_clip:
            import_open_clip()
        else:
            import_module("transformers.modeling_utils")


def _warm_up_device(device: torch.device) -> None:
    """Create the context of `device`, and load its libraries for matrix products and convolutions."""
    operand = torch.ones(8, 8, 8, 8, device=device)
    torch.conv2d(operand @ operand, operand)
