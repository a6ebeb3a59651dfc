"""Detects people and animals."""

from collections.abc import Sequence

lazy import torch
lazy from PIL.Image import Image

from baselines.backbones.vectors import Vectors
from baselines.localizers import HashedImage
from baselines.roles.mentions import ANIMAL_BY_NOUN, PERSON
from baselines.roles.vision_model import VisionModel
lazy from baselines.backbones.kernels import inference_context

INPUT_SIZE = {"shortest_edge": 320, "longest_edge": 480}  # participants are large, so a small input finds them
CATEGORIES = (PERSON, *dict.fromkeys(ANIMAL_BY_NOUN.values()))


class Detector(VisionModel):
    """DETR. A detection is a box in fractions of the image size, then a probability for each of `CATEGORIES`."""

    architecture = "DetrForObjectDetection"
    cache_role = "detector"

    def detect(self, images: Sequence[HashedImage]) -> Vectors:
        """Return the detections of `images`: (images, queries, 4 + categories)."""
        keys = [hashed.digest for hashed in images]
        outputs = self._runtime.memo("detections", self).get_or_compute(keys, images, self._detect_batch, 8)
        return outputs.values.reshape(len(images), -1, 4 + len(CATEGORIES))

    def _detect_batch(self, images: Sequence[HashedImage]) -> torch.Tensor:
        """Return the flattened detections of `images`, one at a time, since padding would change them."""
        return torch.stack([self._detect_in_image(hashed.image).flatten() for hashed in images])

    def _detect_in_image(self, image: Image) -> torch.Tensor:
        """Return one detection for each of the model's queries in `image`."""
        model, processor = self._load()
        inputs = processor(images=image, size=INPUT_SIZE, return_tensors="pt").to(model.device)
        with inference_context(model, self._runtime.precision):
            output = model(**inputs)
        centres, sizes = output.pred_boxes[0].float().split(2, dim=1)
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=1).clip(0, 1)
        class_indices = [model.config.label2id[category] for category in CATEGORIES]
        return torch.cat([boxes, output.logits[0].float().softmax(dim=1)[:, class_indices]], dim=1)
