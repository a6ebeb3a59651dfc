"""Embeds a participant's crop with DINOv2, whose features keep the pose and the direction that a figure faces."""

from collections.abc import Sequence
from math import isqrt
from typing import NamedTuple

import numpy as np
lazy import torch
lazy from PIL import Image, ImageOps

from baselines.backbones.vectors import Vectors
from baselines.localizers import Box, HashedImage
from baselines.roles.participants import Participants
from baselines.roles.vision_model import VisionModel
lazy from baselines.backbones.kernels import inference_context

INPUT_SIZE = 168  # pixels: 12 patches on a side
MARGIN = 0.08  # of the box's size, on each side
GRID_SIZE = 3
BATCH_SIZE = 16


class Crop(NamedTuple):
    """A participant's part of an image. It is mirrored if the other participant is to its left."""

    source: HashedImage
    box: Box
    is_mirrored: bool

    @property
    def key(self) -> str:
        """A cache key that identifies the crop's pixels."""
        return f"{self.source.digest[:32]} {self.box} {self.is_mirrored}"

    def render(self) -> Image.Image:
        """Return the crop's pixels."""
        image = self.source.image.crop(self.box)
        return ImageOps.mirror(image) if self.is_mirrored else image


def create_crops(pair: Participants) -> list[Crop]:
    """Return the crops of `pair`, left one first, in each of which the other participant is to the right.

    A figure that faces right in its crop therefore faces the other, in a photograph and in its mirror image alike.
    """
    source = pair.image
    crops = []
    for index, box in enumerate(pair.boxes):
        margins = MARGIN * (box[2:] - box[:2])
        left, top = np.floor((box[:2] - margins).clip(0, 0.999) * source.image.size).astype(int).tolist()
        right, bottom = np.ceil((box[2:] + margins).clip(0, 1) * source.image.size).astype(int).tolist()
        crops.append(Crop(source, (left, top, max(right, left + 1), max(bottom, top + 1)), is_mirrored=index == 1))
    return crops


def render_square(crop: Crop) -> Image.Image:
    """Return `crop` padded to a square, so that a model's centre crop keeps all of it."""
    image = crop.render()
    return ImageOps.pad(image, (max(image.size),) * 2)


class RegionEncoder(VisionModel):
    """An embedding is DINOv2's class token, and then the mean of the patch tokens in each cell of a grid."""

    architecture = "Dinov2Model"
    cache_role = "regions"

    def embed_differences(self, pairs: Sequence[Participants]) -> Vectors:
        """Return the embedding of the left participant of each of `pairs`, minus that of the right one."""
        crops = [crop for pair in pairs for crop in create_crops(pair)]
        cache = self._runtime.memo("regions", self)
        embeddings = cache.get_or_compute([crop.key for crop in crops], crops, self._embed_batch, BATCH_SIZE).values
        return embeddings[::2] - embeddings[1::2]

    def _embed_batch(self, crops: Sequence[Crop]) -> torch.Tensor:
        """Embed `crops`, each stretched to a square."""
        model, processor = self._load()
        squares = [crop.render().resize((INPUT_SIZE, INPUT_SIZE), Image.Resampling.BICUBIC) for crop in crops]
        inputs = processor(images=squares, do_resize=False, do_center_crop=False, return_tensors="pt")
        with inference_context(model, self._runtime.precision):
            tokens = model(**inputs.to(model.device)).last_hidden_state.float()
        patches = tokens[:, 1:].mT.unflatten(2, (isqrt(tokens.shape[1] - 1), -1))
        cells = torch.nn.functional.adaptive_avg_pool2d(patches, GRID_SIZE)
        return torch.cat([tokens[:, 0], cells.flatten(1)], dim=1)
