"""Finds the optional members of an adapter, and supplies a default for each missing one."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
lazy from PIL.Image import Image

from benchmarks.adapter import AdapterError, CaptionChooser, Description, DualEncoder, PairScorer
from datasets_build.schema import Caption, Split

type PixelTransform = Callable[[Image], NDArray[np.uint8]]  # picklable, hashable by value, with a fixed output shape


def _do_nothing(*arguments: object) -> None:
    return None


def _return_unchanged[T](value: T) -> T:
    return value


@dataclass(frozen=True)
class AdapterHooks:
    """The optional members of an adapter. The field names are those of the documented protocol."""

    name: str  # for tables; by default, the class name
    image_encoder: Any  # the dual encoder that embeds the images: the adapter, or one that several adapters share
    reads: Collection[str] = ("text",)  # the caption fields that the adapter uses; the others are cleared
    reads_images: bool = True  # if false, no image is decoded and the adapter receives `None` for each
    batch_size: int | None = None  # the maximum number of images in one call
    encoder: DualEncoder | None = None  # selects the candidates that a pair scorer re-ranks for recall
    needs_fit: bool = False  # whether to call `fit` before scoring
    fit: Callable[[Split, Split | None], None] = _do_nothing  # receives the train and validation splits
    setup: Callable[[Any], None] = _do_nothing  # receives the runtime, before any other member is called
    download: Callable[[], None] = _do_nothing  # downloads everything that an offline run needs
    describe: Callable[[], Description] = Description
    preprocess: Callable[[Any], Any] | None = None  # converts a PIL image to the adapter's input, in a worker thread
    get_pixel_transform: Callable[[], PixelTransform | None] = _do_nothing  # equals `preprocess`, but needs no model
    get_preprocess_key: Callable[[], str | None] = _do_nothing  # equal keys share the outputs of `preprocess`
    canonical: Callable[[Caption], Caption] = _return_unchanged  # maps equivalent captions to one form
    get_caption_keys: Callable[[Sequence[Caption]], Sequence[Any]] | None = None  # equal keys are one input

    @classmethod
    def from_adapter(cls, adapter: object) -> Self:
        """Read the optional members that `adapter` has now."""
        members: dict[str, Any] = {"name": type(adapter).__name__, "image_encoder": adapter}
        for field in fields(cls):
            value = getattr(adapter, field.name, None)
            if value is not None and _is_hook(adapter, field.name, value):
                members[field.name] = value
        hooks = cls(**members)
        if unknown_fields := set(hooks.reads) - set(Caption._fields):
            raise AdapterError(f"`reads` has {sorted(unknown_fields)}; expected any of {', '.join(Caption._fields)}.")
        return hooks

    def normalize_captions(self, captions: Sequence[Caption]) -> list[Caption]:
        """Return `captions` as the adapter receives them: with only the fields in `reads`, and in canonical form."""
        reads_text, reads_triplet, reads_tree, reads_graph = (name in self.reads for name in Caption._fields)
        normalized = {}
        for caption in set(captions):
            visible = Caption(
                caption.text if reads_text else "",
                caption.triplet if reads_triplet else None,
                caption.tree if reads_tree else None,
                caption.graph if reads_graph else None,
            )
            normalized[caption] = self.canonical(visible)
        return [normalized[caption] for caption in captions]


def _is_hook(adapter: object, name: str, value: object) -> bool:
    """Return whether the attribute `name` of `adapter` is a hook. A model's submodules often have the same names."""
    is_pair_scorer = isinstance(adapter, PairScorer)
    match name:
        case "encoder":
            return is_pair_scorer and isinstance(value, DualEncoder)
        case "image_encoder":
            return hasattr(value, "encode_images")
        case "preprocess":
            is_joint_model = is_pair_scorer or isinstance(adapter, CaptionChooser)
            return not is_joint_model or inspect.isfunction(getattr(type(adapter), name, None))
        case "get_pixel_transform" | "get_preprocess_key":  # not inherited by a subclass that overrides `preprocess`
            return _get_definition_depth(adapter, name) <= _get_definition_depth(adapter, "preprocess")
        case "get_caption_keys":
            # A subclass that overrides the method may distinguish captions that its base class's keys merge.
            method_name = "score_pairs" if is_pair_scorer else "encode_captions"
            return _get_definition_depth(adapter, name) <= _get_definition_depth(adapter, method_name)
        case _:
            return True


def _get_definition_depth(adapter: object, name: str) -> int:
    """Return 0 if the instance defines `name`, 1 if its class does, 2 for the next class of the MRO, and so on."""
    namespaces = [getattr(adapter, "__dict__", {}), *map(vars, type(adapter).__mro__)]
    return next((depth for depth, namespace in enumerate(namespaces) if name in namespace), len(namespaces))
