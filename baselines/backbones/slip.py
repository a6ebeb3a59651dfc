"""Downloads SLIP's checkpoints (Mu, Kirillov, Wagner and Xie, 2022), and loads them into open_clip's classes."""

import os
import re
import zipfile
from pathlib import Path

import open_clip
import torch
from huggingface_hub import constants

from baselines.backbones.checkpoints import StateDict
from baselines.backbones.kernels import SkipInit
from baselines.backbones.open_clip_towers import OpenClipTowers
from baselines.backbones.tensor_files import read_tensors
from baselines.backbones.weights import create_download_error
from datasets_build.download.downloader import Download, download_files
from datasets_build.download.transfer import DownloadConfig
from datasets_build.utils.errors import InvalidFileError, NotFoundError, UnsupportedError

BASE_URL = "https://dl.fbaipublicfiles.com/slip"
# The files are large because they include the optimiser's state.
DOWNLOAD_CONFIG = DownloadConfig(read_timeout=60, total_timeout=6 * 3600, max_bytes=10_000_000_000)
# (size, head count). timm's small trunk has 6 heads, and would load SLIP's 12 into them without an error.
TRUNK_BY_WIDTH = {384: ("small", 12), 768: ("base", 12), 1024: ("large", 16)}
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def download_weights(name: str) -> Path:
    """Download the checkpoint `name`, such as `base_25ep`, under HF_HOME unless it is there. Return its path."""
    match = re.fullmatch(r"(small|base|large)(?:_(25|50|100)ep)?", name)
    if not match:
        raise NotFoundError(
            f"slip:{name} is neither a file nor a SLIP model. Give small, base or large, which stand for 100 epochs; "
            "or add _25ep or _50ep."
        )
    file_name = f"slip_{match[1]}_{match[2] or 100}ep.pt"
    path = Path(os.environ.get("HF_HOME") or constants.HF_HOME).expanduser() / "conceptbench" / file_name
    if path.is_file():
        return path
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in constants.ENV_VARS_TRUE_VALUES:
        raise create_download_error(f"slip:{name}", OSError(f"HF_HUB_OFFLINE is set, and there is no {path}"))
    url = f"{BASE_URL}/{file_name}"
    download = Download(path, (url,), validator=_get_archive_error)
    if failures := download_files([download], file_name, DOWNLOAD_CONFIG):
        raise create_download_error(f"slip:{name}", OSError(f"{url}: {failures[download]}; or give slip:FILE"))
    return path


def _get_archive_error(path: Path) -> str | None:
    """Return why `path` is not a torch archive, or `None` if it is a ZIP file."""
    return None if zipfile.is_zipfile(path) else "not a checkpoint"


def load_towers(path: Path) -> OpenClipTowers:
    """Load the SLIP checkpoint `path`, and infer the architecture from its tensors."""
    state = _read_state_dict(path)
    width = state["visual.trunk.cls_token"].shape[-1]
    if width not in TRUNK_BY_WIDTH:
        raise UnsupportedError(f"{path} has a trunk of width {width}; expected one of {list(TRUNK_BY_WIDTH)}.")
    size, head_count = TRUNK_BY_WIDTH[width]
    vision_config = open_clip.CLIPVisionCfg(
        timm_model_name=f"vit_{size}_patch16_224",
        timm_pool="token",
        timm_proj="linear",
        timm_model_kwargs={"num_heads": head_count, "depth": _count_blocks(state, "visual.trunk.blocks.")},
    )
    text_config = open_clip.CLIPTextCfg(width=512, heads=8, layers=_count_blocks(state, "transformer.resblocks."))
    with SkipInit():  # quick_gelu applies to the text tower only: timm's trunk keeps exact GELU
        model = open_clip.CLIP(512, vision_config, text_config, quick_gelu=True)
    model.load_state_dict(state, assign=True)
    transform = open_clip.image_transform(224, False, IMAGENET_MEAN, IMAGENET_STD, interpolation="bilinear")
    return OpenClipTowers(model, transform, open_clip.SimpleTokenizer(), is_mutable=False)


def _read_state_dict(path: Path) -> StateDict:
    """Read the weights of the two towers from `path`, under open_clip's keys."""
    checkpoint = read_tensors(path)
    weights = {key.removeprefix("module."): tensor for key, tensor in checkpoint.get("state_dict", {}).items()}
    if not {"image_projection", "visual.cls_token"} <= weights.keys():
        raise InvalidFileError(f"{path} is not a SLIP checkpoint. For one of open_clip's, give ARCH:TAG@FILE.")
    state = {
        re.sub(r"^visual\.", "visual.trunk.", key): tensor
        for key, tensor in weights.items()
        if not key.startswith("image_mlp.")  # the self-supervised head
    }
    state["visual.head.proj.weight"] = state.pop("image_projection").T
    # Copied, so that the model does not change with the file.
    return {
        key: tensor.to(torch.float32, copy=True, memory_format=torch.contiguous_format) for key, tensor in state.items()
    }


def _count_blocks(state: StateDict, prefix: str) -> int:
    """Count the transformer blocks whose keys in `state` start with `prefix`."""
    return len({key.removeprefix(prefix).partition(".")[0] for key in state if key.startswith(prefix)})
