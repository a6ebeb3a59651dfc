"""The torch-free image transform, against open_clip's."""

import numpy as np
import pytest
from PIL import Image
lazy import open_clip
lazy import transformers
lazy from torchvision import transforms

from baselines import from_open_clip, from_transformers
from baselines.adapters.clip import Clip
from baselines.backbones.pixel_transform import (
    SquareTransform,
    convert_preprocess_config,
    convert_torchvision_transform,
)
from benchmarks.execution.hooks import AdapterHooks
from benchmarks.execution.loading import matches_preprocess
from tests.tiny_models import create_tiny_open_clip, save_tiny_transformers_model


@pytest.mark.parametrize("size", [32, 33, (24, 24)])
@pytest.mark.parametrize("resize_mode", ["shortest", "squash"])
@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear"])
def test_pixels_equal_open_clips(size, resize_mode, interpolation):
    config = {"resize_mode": resize_mode, "interpolation": interpolation}
    reference = open_clip.image_transform(size, is_train=False, **config)
    transform = convert_preprocess_config(config, size)
    assert convert_torchvision_transform(reference) == transform
    rng = np.random.default_rng(0)
    for height, width in [(1, 1), (1, 90), (32, 32), (32, 35), (37, 32), *rng.integers(1, 200, (40, 2))]:
        image = Image.fromarray(rng.integers(0, 256, (height, width, 3), np.uint8))
        assert np.array_equal(transform(image), transforms.Compose(reference.transforms[:-2])(image))


def test_no_other_transform_is_converted():
    resize, crop, *last_steps = open_clip.image_transform(32, is_train=False).transforms
    references = [
        open_clip.image_transform(32, is_train=True),
        open_clip.image_transform(32, is_train=False, resize_mode="longest"),
        open_clip.image_transform((32, 48), is_train=False),
        open_clip.image_transform((32, 48), is_train=False, resize_mode="squash"),
        transforms.Compose([resize, crop, transforms.RandomHorizontalFlip(0.01), *last_steps]),
        transforms.Compose([transforms.Resize(40), crop, *last_steps]),
        transforms.Compose([transforms.Resize(32, max_size=500), crop, *last_steps]),
        transforms.Compose([resize, *last_steps]),
        np.asarray,
    ]
    assert list(map(convert_torchvision_transform, references)) == [None] * len(references)


def test_a_backbone_and_a_model_in_memory_declare_their_transform(tiny_backbone):
    for adapter in (Clip(tiny_backbone), from_open_clip(*create_tiny_open_clip())):
        hooks = AdapterHooks.from_adapter(adapter)
        assert hooks.get_pixel_transform() == SquareTransform(32)
        assert matches_preprocess(SquareTransform(32), hooks)
        assert not matches_preprocess(SquareTransform(32, crops=False), hooks)


def test_a_subclass_that_overrides_preprocess_declares_no_transform(tiny_backbone):
    class Flipped(Clip):
        def preprocess(self, image):
            return super().preprocess(image)[:, ::-1]

    assert AdapterHooks.from_adapter(Flipped(tiny_backbone)).get_pixel_transform() is None


def test_the_preprocess_key_follows_a_transformers_processor(tmp_path):
    directory = save_tiny_transformers_model("clip", tmp_path)
    processor = transformers.AutoProcessor.from_pretrained(directory)
    adapter = from_transformers(transformers.AutoModel.from_pretrained(directory), processor)
    saved_key = Clip(f"hf:{directory}").get_preprocess_key()
    assert adapter.get_pixel_transform() is None and adapter.get_preprocess_key() == saved_key
    processor.image_processor.image_mean = [0.1, 0.2, 0.3]
    assert adapter.get_preprocess_key() not in (saved_key, None)
    processor.image_processor.resize = lambda image, **options: image
    assert adapter.get_preprocess_key() is None
