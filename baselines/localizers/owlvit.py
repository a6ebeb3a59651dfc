"""The OWL-ViT localizer, which predicts the best box for each word from one pass over the image."""

from collections.abc import Sequence
from functools import cached_property

lazy import torch

from baselines.localizers.base import Region
from baselines.localizers.prompted import NOUN_PROMPT, Detection
from baselines.localizers.supervised import SupervisedLocalizer


class OwlVit(SupervisedLocalizer):
    """A detection is a confidence, then the left, top, right and bottom edges as fractions of the image size."""

    default_model = "google/owlvit-base-patch32"
    default_threshold = 0.03
    architecture = "OwlViTForObjectDetection"

    @staticmethod
    def extract_region(detection: Detection, size: tuple[int, int], threshold: float) -> Region | None:
        """Scale the box of `detection` to an image of `size`. Return `None` unless it is above `threshold`."""
        if detection[0] > threshold:
            return Region.from_box((detection[1:] * (*size, *size)).tolist(), size)
        return None

    def _detect_in_image(self, pixels: torch.Tensor, words: Sequence[str]) -> torch.Tensor:
        """Return the confidence and the edges of the best box for each word in the image `pixels`."""
        model, _ = self._model_and_processor
        feature_map, _ = model.image_embedder(pixels)
        patches = feature_map.flatten(1, 2)  # (1, patches, width)
        logits, _ = model.class_predictor(patches, self._embed_queries(words)[None])
        best_logits, best_indices = logits[0].max(dim=0)
        centres, sizes = model.box_predictor(patches, feature_map)[0, best_indices].float().split(2, dim=1)
        return torch.cat([best_logits.float().sigmoid()[:, None], centres - sizes / 2, centres + sizes / 2], dim=1)

    def _embed_queries(self, words: Sequence[str]) -> torch.Tensor:
        """Return the text embedding of each word's prompt. Each word is embedded once for this localizer."""
        model, processor = self._model_and_processor
        if new_words := [word for word in words if word not in self._embedding_by_word]:
            length = model.config.text_config.max_position_embeddings
            prompts = [NOUN_PROMPT.format(word) for word in new_words]
            tokens = processor.tokenizer(prompts, padding=True, truncation=True, max_length=length, return_tensors="pt")
            embeddings = model.owlvit.text_projection(model.owlvit.text_model(**tokens.to(model.device))[1])
            self._embedding_by_word.update(zip(new_words, embeddings, strict=True))
        return torch.stack([self._embedding_by_word[word] for word in words])

    @cached_property
    def _embedding_by_word(self) -> dict[str, torch.Tensor]:
        """The in-memory cache of `_embed_queries`."""
        return {}
