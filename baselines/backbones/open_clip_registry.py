"""Reads open_clip's registry of architectures and tags from its files, since importing it imports torch."""

import ast
import runpy
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from baselines.backbones.model_directory import read_json


def read_architecture(architecture: str) -> list[Any] | None:
    """Return the config of `architecture`, its pretrained config by tag and the default preprocessing, or `None`."""
    spec = find_spec("open_clip")
    if spec is None or spec.origin is None:
        return None
    directory = Path(spec.origin).parent
    path_by_architecture = {path.stem: path for path in directory.glob("model_configs/*.json")}
    if architecture not in path_by_architecture:
        return None
    tables = _execute_tag_tables(directory)
    default_preprocess = {
        "mean": tables["OPENAI_DATASET_MEAN"],
        "std": tables["OPENAI_DATASET_STD"],
        "interpolation": "bicubic",
        "resize_mode": "shortest",
    }
    config_by_tag = tables["_PRETRAINED"].get(architecture, {})
    return [read_json(path_by_architecture[architecture]), config_by_tag, default_preprocess]


@cache
def _execute_tag_tables(directory: Path) -> dict[str, Any]:
    """Return the globals of `pretrained.py` in `directory`, executed without its relative and optional imports."""
    namespace = runpy.run_path(str(directory / "constants.py"))
    path = directory / "pretrained.py"
    module = ast.parse(path.read_bytes())
    module.body = [
        node
        for node in module.body
        if not (isinstance(node, ast.Try) or (isinstance(node, ast.ImportFrom) and node.level))
    ]
    exec(compile(module, path, "exec"), namespace)
    return namespace
