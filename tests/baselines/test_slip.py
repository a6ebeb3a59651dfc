"""Files of SLIP's layout with random weights, against a forward pass written from the architecture alone."""

import io
from argparse import Namespace
from pathlib import Path, PosixPath

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from baselines.adapters.clip import Slip
from baselines.backbones import slip
from baselines.backbones.model_cache import ModelLoadError
from baselines.backbones.weights import ModelDownloadError
from baselines.localizers.masks import mask_path
from benchmarks import evaluate
from datasets_build.schema import Caption
from datasets_build.utils.errors import (
    CorruptFileError,
    InvalidFileError,
    NotFoundError,
)
from tests.loopback import web  # noqa: F401 (a fixture)
from tests.toy_data import make_toy_split

DEPTH = 2
VISION_LAYER_NAMES = {
    "norm1": "norm1",
    "qkv": "attn.qkv.",
    "out": "attn.proj",
    "norm2": "norm2",
    "up": "mlp.fc1",
    "down": "mlp.fc2",
}
TEXT_LAYER_NAMES = {
    "norm1": "ln_1",
    "qkv": "attn.in_proj_",
    "out": "attn.out_proj",
    "norm2": "ln_2",
    "up": "mlp.c_fc",
    "down": "mlp.c_proj",
}


def get_key_prefixes(prefix, names):
    """Return the state dict key of each layer of the block at `prefix`, up to `weight` or `bias`."""
    return {part: prefix + name + ("" if part == "qkv" else ".") for part, name in names.items()}


def create_slip_weights(width):
    """Return random weights with SLIP's keys, for an image tower of `width`."""
    shapes = {"logit_scale": (), "image_projection": (width, 512), "text_projection": (512, 512)}
    shapes |= {"positional_embedding": (77, 512), "token_embedding.weight": (49408, 512)}
    shapes |= {"visual.cls_token": (1, 1, width), "visual.pos_embed": (1, 197, width)}
    layers = {"visual.patch_embed.proj.": (width, 3, 16, 16), "visual.norm.": (width,), "ln_final.": (512,)}
    layers |= {"image_mlp.layer1.": (8, width), "image_mlp.bn1.": (8,)}
    for prefix, names, w in (
        ("visual.blocks", VISION_LAYER_NAMES, width),
        ("transformer.resblocks", TEXT_LAYER_NAMES, 512),
    ):
        sizes = {"norm1": (w,), "qkv": (3 * w, w), "out": (w, w), "norm2": (w,), "up": (4 * w, w), "down": (w, 4 * w)}
        for block in range(DEPTH):
            layers |= {name: sizes[part] for part, name in get_key_prefixes(f"{prefix}.{block}.", names).items()}
    for name, shape in layers.items():
        shapes |= {f"{name}weight": shape, f"{name}bias": shape[:1]}
    generator = torch.Generator().manual_seed(width)
    weights = {name: torch.rand(shape, generator=generator).sub_(0.5).mul_(0.15) for name, shape in shapes.items()}
    return {
        name: value + 1 if name.endswith("weight") and value.dim() == 1 else value for name, value in weights.items()
    }


def save_slip_checkpoint(path, weights, **arguments):
    """Save `weights` and the training `arguments` to `path` as SLIP's trainer does."""
    arguments = Namespace(model="SLIP_VITS16", output_dir=PosixPath("out"), betas=(0.9, 0.98), **arguments)
    state = {f"module.{name}": value for name, value in weights.items()}
    torch.save(
        {"epoch": 25, "state_dict": state, "optimizer": {"state": {}}, "best_acc1": 1.0, "args": arguments}, path
    )
    return path


def run_blocks(w, x, prefix, names, heads, activation, eps, mask=0):
    """Apply the transformer blocks at `prefix` of the weights `w` to `x`."""
    for block in range(DEPTH):
        p = {
            part: (w[f"{name}weight"], w[f"{name}bias"])
            for part, name in get_key_prefixes(f"{prefix}.{block}.", names).items()
        }
        mixed = F.linear(F.layer_norm(x, x.shape[-1:], *p["norm1"], eps), *p["qkv"])
        q, k, v = mixed.reshape(len(x), 3, heads, -1).permute(1, 2, 0, 3)
        attention = (q @ k.mT / q.shape[-1] ** 0.5 + mask).softmax(-1)
        x = x + F.linear((attention @ v).transpose(0, 1).flatten(1), *p["out"])
        x = x + F.linear(activation(F.linear(F.layer_norm(x, x.shape[-1:], *p["norm2"], eps), *p["up"])), *p["down"])
    return x


def embed_image(w, image, heads):
    """Preprocess and embed `image` with the weights `w`."""
    size = [int(224 * side / min(image.size)) for side in image.size]
    left, top = (round((side - 224) / 2) for side in size)
    square = image.resize(size, Image.Resampling.BILINEAR).crop((left, top, left + 224, top + 224))
    pixels = torch.tensor((np.asarray(square) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float()
    patches = pixels.reshape(14, 16, 14, 16, 3).permute(0, 2, 4, 1, 3).reshape(196, -1)
    x = F.linear(patches, w["visual.patch_embed.proj.weight"].flatten(1), w["visual.patch_embed.proj.bias"])
    x = torch.cat([w["visual.cls_token"][0], x]) + w["visual.pos_embed"][0]
    x = run_blocks(w, x, "visual.blocks", VISION_LAYER_NAMES, heads, F.gelu, 1e-6)[0]
    return F.layer_norm(x, x.shape, w["visual.norm.weight"], w["visual.norm.bias"], 1e-6) @ w["image_projection"]


def embed_text(w, text):
    """Tokenize and embed `text` with the weights `w`."""
    tokens = open_clip.tokenize(text)[0]
    x = w["token_embedding.weight"][tokens] + w["positional_embedding"]
    causal = torch.full((77, 77), -torch.inf).triu(1)
    x = run_blocks(
        w, x, "transformer.resblocks", TEXT_LAYER_NAMES, 8, lambda h: h * torch.sigmoid(1.702 * h), 1e-5, causal
    )
    return F.layer_norm(x[tokens.argmax()], [512], w["ln_final.weight"], w["ln_final.bias"]) @ w["text_projection"]


@pytest.fixture(scope="module")
def small_checkpoint(tmp_path_factory):
    weights = create_slip_weights(384)
    path = save_slip_checkpoint(tmp_path_factory.mktemp("slip") / "slip_small_25ep.pt", weights)
    yield weights, path
    path.unlink()


@pytest.mark.parametrize(("width", "heads"), [(384, 12), (768, 12), (1024, 16)])
def test_each_size_embeds_like_an_independent_forward_pass(tmp_path, width, heads):
    weights = create_slip_weights(width)
    path = save_slip_checkpoint(tmp_path / "slip.pt", weights)
    adapter = Slip(f"slip:{path}")
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (131, 203, 3), np.uint8))
    texts = ["a dog chases a cat", "two people who sit on a long wooden bench"]
    image_embedding = adapter.encode_images([adapter.preprocess(image)])[0].cpu()
    text_embeddings = adapter.encode_captions([Caption(text) for text in texts]).values.cpu()
    path.unlink()
    torch.testing.assert_close(image_embedding, embed_image(weights, image, heads), atol=1e-4, rtol=0)
    torch.testing.assert_close(text_embeddings, torch.stack([embed_text(weights, t) for t in texts]), atol=1e-4, rtol=0)
    assert (
        image_embedding - embed_image(weights, image, heads // 2)
    ).abs().max() > 1e-2  # a wrong head count is detected


def test_slip_is_a_backbone_for_relationclip(tmp_path, small_checkpoint):
    weights, path = small_checkpoint
    split = make_toy_split(tmp_path / "images", rows=1)
    (caption,) = split.rows[0].captions
    images = split.rows[0].images
    for image in images:  # the subject is everywhere, so its sub-image is the full image
        mask = mask_path(tmp_path / "masks", image.open(), caption.triplet)
        mask.parent.mkdir(parents=True)
        Image.new("L", (4, 4), 3).save(mask)
    settings = {"localizer": f"masks:{tmp_path / 'masks'}"}
    result = evaluate("relationclip", split, backbone=f"slip:{path}", settings=settings, progress=False)
    text = embed_text(weights, caption.text)
    expected = [F.cosine_similarity(embed_image(weights, p.open(), 12), text, dim=0).item() for p in images]
    assert result.evidence.rows.scores[0] == pytest.approx(expected, abs=1e-5)


class CreatesFileOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_pickled_code_does_not_run(tmp_path):
    path = save_slip_checkpoint(tmp_path / "slip.pt", {}, extra=CreatesFileOnUnpickle(tmp_path / "ran"))
    with pytest.raises(CorruptFileError):
        slip.load_towers(path)
    assert not (tmp_path / "ran").exists()


def test_a_non_slip_or_incomplete_file_is_rejected(tmp_path, small_checkpoint):
    with pytest.raises(InvalidFileError):
        slip.load_towers(save_slip_checkpoint(tmp_path / "other.pt", {"visual.proj": torch.zeros(1)}))
    incomplete = {name: small_checkpoint[0][name] for name in small_checkpoint[0] if "token_embedding" not in name}
    with pytest.raises(ModelLoadError, match="token_embedding"):
        Slip(f"slip:{save_slip_checkpoint(tmp_path / 'few.pt', incomplete)}").download()


@pytest.fixture
def host(web, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(slip, "BASE_URL", web.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    return web


def test_a_name_is_downloaded_once_under_hf_home_and_then_works_offline(host, tmp_path, monkeypatch):
    torch.save({}, content := io.BytesIO())
    host.files = dict.fromkeys(["/slip_base_100ep.pt", "/slip_small_25ep.pt"], content.getvalue())
    assert slip.download_weights("small_25ep").read_bytes() == content.getvalue()
    assert slip.download_weights("base") == tmp_path / "conceptbench" / "slip_base_100ep.pt"
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert slip.download_weights("base_100ep").is_file()
    with pytest.raises(ModelDownloadError, match="HF_HUB_OFFLINE"):
        slip.download_weights("large")
    assert host.requests == ["/slip_small_25ep.pt", "/slip_base_100ep.pt"]


@pytest.mark.parametrize(
    ("name", "error_type", "expected_value"),
    [
        ("base", ModelDownloadError, "slip_base_100ep.pt"),
        ("large", ModelDownloadError, "404"),
        ("huge", NotFoundError, "slip:huge"),
    ],
)
def test_a_failed_download_names_the_cause_and_leaves_no_file(host, tmp_path, name, error_type, expected_value):
    host.files["/slip_base_100ep.pt"] = b"<html>Sign in to this network</html>"
    with pytest.raises(error_type, match=expected_value):
        slip.download_weights(name)
    assert not list(tmp_path.rglob("*.pt*"))
