"""relationclip-plus: scores each part of a caption against fixed reference prompts, on the localized regions."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from functools import cached_property
from pathlib import Path

import numpy as np
lazy from PIL.Image import Image

from baselines.adapters.clip import Clip
from baselines.adapters.relationclip.plus_prompts import Prompts, format_action_prompt
from baselines.adapters.relationclip.plus_score import (
    LOGIT_SCALE,
    OWLVIT_WEIGHTS,
    Signals,
    Weights,
    compute_log_probability,
    compute_score,
    compute_top_k_mean,
)
from baselines.adapters.relationclip.sub_images import FULL_IMAGE, embed_views
from baselines.backbones import DEFAULT_BACKBONE
from baselines.backbones.vectors import Vectors, l2_normalize
from baselines.language import get_triplets, reference_prompts
from baselines.language.voice import in_active_voice
from baselines.localizers import DEFAULT_LOCALIZER, HashedImage, create_fallback_flags, hash_images, merge_descriptions
from baselines.localizers.dense import DenseLocalizer, LocalizationMaps
from baselines.localizers.owlvit import OwlVit
from baselines.roles.mentions import Statement, find_statement
from baselines.roles.model import DEFAULT_MODEL_FILE
from baselines.roles.scorer import RoleScorer, compute_role_term
from benchmarks.adapter import Description, Flagged
from benchmarks.execution.runtime import Runtime
from datasets_build.schema import Caption, Triplet
from datasets_build.utils.errors import InvalidArgumentError

MIN_BOX_CONFIDENCE = 1e-3
FITTED_ON = ("bla-roles/train", "bla-roles/validation")
FITTED_IMAGE_IDS_FILE = Path(__file__).with_name("plus_image_ids.txt")  # as COLLECTION:ID


class RelationClipPlus:
    """Scores a pair by its entities' regions if the triplet covers the caption, else by its two models' own logits."""

    name = "relationclip-plus"

    def __init__(
        self,
        backbone: str | Clip = DEFAULT_BACKBONE,
        localizer: str = DEFAULT_LOCALIZER,
        parse: bool = False,
        roles: str = "default",
    ) -> None:
        """`roles` is the file of a role model, "default" for the packaged one, or "off"."""
        if localizer.partition(":")[0] not in ("dense", "owlvit"):
            raise InvalidArgumentError(
                "relationclip-plus needs confidences, which only localizer=dense[:MODEL] and owlvit[:MODEL] provide. "
                f"For localizer={localizer}, use relationclip."
            )
        self.encoder = Clip(backbone) if isinstance(backbone, str) else backbone
        self.reads = ("text",) if parse else ("text", "triplet")
        self._settings = {"localizer": localizer, "parse": parse}
        self._role_file = {"default": DEFAULT_MODEL_FILE, "off": None}.get(roles, Path(roles).expanduser())

    def setup(self, runtime: Runtime) -> None:
        """Create the localizer, the optional detector, the cached encoder and the role scorer on `runtime`."""
        self._runtime = runtime
        kind, _, model_name = str(self._settings["localizer"]).partition(":")
        # OWL-ViT provides confidences but no region embeddings, so the dense localizer is always needed.
        self.detector = OwlVit(runtime, model_name) if kind == "owlvit" else None
        self.localizer = DenseLocalizer(runtime, "" if self.detector else model_name)
        self._cached_encoder = runtime.encoder(self.encoder)
        self.role_scorer = self._role_file and RoleScorer(self._role_file, runtime, self._cached_encoder)
        vars(self).pop("_reference_embeddings", None)  # an in-memory model may have changed since the last run

    def get_cache_fields(self) -> object:
        """Return the values that determine the scores, or `None` if the backbone cannot be cached."""
        encoder_fields = self.encoder.get_cache_fields()
        part_fields = [part and part.get_cache_fields() for part in (self.localizer, self.detector, self.role_scorer)]
        return encoder_fields and [encoder_fields, self._settings, part_fields]

    def get_caption_keys(self, captions: Sequence[Caption]) -> list[object]:
        """Return a deduplication key for each of `captions`: both text towers' tokens, and the derived prompts."""
        captions, statements = self._extract_statements(captions)
        texts, triplets, prompts = _parse_captions(captions)
        sentences = [Caption(text) for text in texts]
        backbone_keys = self._cached_encoder.get_caption_keys(sentences)
        localizer_keys = self.localizer.encoder.get_caption_keys(sentences)
        token_keys = zip(backbone_keys, localizer_keys, strict=True)
        return list(zip(token_keys, map(astuple, prompts), _flag_named_entities(triplets), statements, strict=True))

    def describe(self) -> Description:
        """Return the merged metadata of the models, with the data that the score's weights were fitted on."""
        description = merge_descriptions(self.encoder.describe(), self.localizer.describe(), self._settings)
        if self.detector:
            region_config = {"regions_weights": description.config["localizer_weights"]}
            description = merge_descriptions(description, self.detector.describe(), region_config)
        seen = FITTED_IMAGE_IDS_FILE.read_text(encoding="utf-8").split()
        description = replace(description, trained_on=(*description.trained_on, *FITTED_ON), seen=seen)
        return self.role_scorer.extend_description(description) if self.role_scorer else description

    def download(self) -> None:
        """Download the weights of the backbone, the localizer and the optional parts."""
        for part in (self.encoder, self.localizer, self.detector, self.role_scorer):
            if part:
                part.download()

    def score_pairs(self, images: Sequence[Image], captions: Sequence[Caption]) -> Flagged:
        """Score `images[i]` with `captions[i]`, and flag truncated captions and undetected entities."""
        captions, statements = self._extract_statements(captions)
        signals = self.compute_signals(images, captions)
        threshold = (self.detector or self.localizer).threshold
        is_detected = (np.exp(signals.log_confidence) > threshold) & (signals.is_named > 0)
        sentences = [Caption(in_active_voice(caption.text)) for caption in captions]
        truncated = self._cached_encoder.captions(sentences).flags["truncated"]
        scores = compute_score(signals, OWLVIT_WEIGHTS if self.detector else Weights())
        scores = scores + self._compute_role_terms(images, statements) / LOGIT_SCALE
        return Flagged(scores, {"truncated": truncated, **create_fallback_flags(is_detected.tolist())})

    def compute_signals(self, images: Sequence[Image], captions: Sequence[Caption]) -> Signals:
        """Compute the unweighted terms of the score of `images[i]` with `captions[i]`."""
        texts, triplets, prompts = _parse_captions(captions)
        hashed_images = hash_images(images, self._runtime)
        localization, log_confidence = self._localize_entities(hashed_images, prompts)

        image_embeddings = embed_views(self._cached_encoder, hashed_images, [[FULL_IMAGE]] * len(images), "black")[:, 0]
        backbone_image = LOGIT_SCALE * l2_normalize(image_embeddings)
        localizer_image = LOGIT_SCALE * localization.image_embeddings[:, :1]  # (pairs, 1, width)
        regions = LOGIT_SCALE * l2_normalize(localization.region_embeddings)  # (pairs, 2, width)
        joint_region = LOGIT_SCALE * l2_normalize(localization.region_embeddings.sum(axis=1, keepdims=True))

        embed_texts = self.localizer.embed_texts
        sentences = np.stack([embed_texts(texts), embed_texts([prompt.swapped_text for prompt in prompts])], axis=1)
        noun_phrases = embed_texts([prompt.noun_phrase for prompt in prompts])[:, None]
        actions = embed_texts([prompt.action or prompt.noun_phrase for prompt in prompts])[:, None]
        backbone_references, localizer_references, reference_actions = self._reference_embeddings

        has_action = np.array([[bool(prompt.action)] for prompt in prompts])
        action_log_probability = compute_log_probability(
            np.sum(regions * actions, axis=-1), regions @ reference_actions.T
        )
        return Signals(
            backbone=_compute_relative_logits(backbone_image, self._embed_with_backbone(texts), backbone_references),
            is_covered=np.array([prompt.is_covered for prompt in prompts], np.float32),
            localizer=_compute_relative_logits(localizer_image, sentences, localizer_references),
            joint=_compute_relative_logits(joint_region, sentences, localizer_references),
            relation=np.sum(joint_region * (sentences - noun_phrases), axis=-1),
            action=np.where(has_action, action_log_probability, -np.log(1 + len(reference_actions))),
            is_named=np.array(_flag_named_entities(triplets), np.float32),
            log_confidence=log_confidence,
        )

    def _extract_statements(self, captions: Sequence[Caption]) -> tuple[list[Caption], list[Statement | None]]:
        """Return `captions` without their cues, and the statement of each that says no more than its statement."""
        plain_captions = list(captions)
        statements: list[Statement | None] = [None] * len(captions)
        if self.role_scorer:
            for index, (text, triplet, prompts) in enumerate(zip(*_parse_captions(captions), strict=True)):
                statement = find_statement(text, triplet)
                if statement and statement.has_cues:
                    plain_captions[index] = statement.to_plain_caption()
                if statement and (statement.has_cues or prompts.is_covered):
                    statements[index] = statement
        return plain_captions, statements

    def _compute_role_terms(self, images: Sequence[Image], statements: Sequence[Statement | None]) -> Vectors:
        """Return the role term of `images[i]` with `statements[i]`, which is 0 without a statement."""
        terms = np.zeros(len(images), np.float32)
        statement_by_index = {index: statement for index, statement in enumerate(statements) if statement}
        if self.role_scorer and statement_by_index:
            hashed_images = hash_images([images[index] for index in statement_by_index], self._runtime)
            evidence = self.role_scorer.compute_evidence(hashed_images, list(statement_by_index.values()))
            terms[list(statement_by_index)] = compute_role_term(evidence)
        return terms

    def _localize_entities(
        self, images: Sequence[HashedImage], prompts: Sequence[Prompts]
    ) -> tuple[LocalizationMaps, Vectors]:
        """Return the dense localization and the log confidences of the nouns of `prompts[i]` in `images[i]`.

        Axis 1 of each array is (subject, object).
        """
        image_per_noun = [image for image in images for _ in range(2)]
        nouns = [noun for prompt in prompts for noun in prompt.nouns]
        detections = self.localizer.detect_words(image_per_noun, nouns).reshape(len(images), 2, -1)
        localization = DenseLocalizer.unpack_detections(detections)
        if self.detector:
            boxes = self.detector.detect_words(image_per_noun, nouns).reshape(len(images), 2, -1)
            return localization, np.log(boxes[..., 0].clip(min=MIN_BOX_CONFIDENCE))
        return localization, localization.log_confidence

    def _embed_with_backbone(self, texts: Sequence[str]) -> Vectors:
        """Return the backbone's normalized embeddings of `texts`."""
        return l2_normalize(self._cached_encoder.captions([Caption(text) for text in texts]).values)

    @cached_property
    def _reference_embeddings(self) -> tuple[Vectors, Vectors, Vectors]:
        """The reference captions as embedded by the backbone and by the localizer, and the reference actions."""
        captions = reference_prompts.list_captions()
        actions = [format_action_prompt(verb) for verb in reference_prompts.ACTIONS]
        return (
            self._embed_with_backbone(captions),
            self.localizer.embed_texts(captions),
            self.localizer.embed_texts(actions),
        )


def _parse_captions(captions: Sequence[Caption]) -> tuple[list[str], list[Triplet], list[Prompts]]:
    """Return the active-voice texts, the triplets and the prompts of `captions`."""
    active_captions = [caption._replace(text=in_active_voice(caption.text)) for caption in captions]
    texts = [caption.text for caption in active_captions]
    triplets = get_triplets(active_captions)
    return texts, triplets, list(map(Prompts.from_triplet, texts, triplets, strict=True))


def _flag_named_entities(triplets: Sequence[Triplet]) -> list[tuple[bool, bool]]:
    """Return whether each of `triplets` has a subject, and whether it has an object."""
    return [(bool(triplet.subject), bool(triplet.object)) for triplet in triplets]


def _compute_relative_logits(images: Vectors, texts: Vectors, references: Vectors) -> Vectors:
    """Return the dot product of `images[i]` and `texts[i]`, minus the mean of that image's best `references`."""
    return np.asarray((images * texts).sum(axis=-1) - compute_top_k_mean(images @ references.T))
