"""Decodes and preprocesses images for an adapter, so that its `preprocess` is applied to each exactly once."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
lazy from PIL.Image import Image, fromarray

from benchmarks.execution.hooks import AdapterHooks, PixelTransform
from benchmarks.execution.sources import is_built_in
from datasets_build.schema import Caption
from datasets_build.schema.images import ImageRef

PROBE_SHAPES = ((301, 97, 3), (250, 333, 3))  # a portrait and a landscape, with odd sides that test the rounding

type ImageDecoder = Callable[[], Image]


@dataclass(frozen=True, eq=False)
class LoadedImage:
    """An image in the form that the adapter receives."""

    value: Any
    decode: ImageDecoder | None = None  # returns the PIL image again; `None` if `value` is not preprocessed

    @classmethod
    def from_image(cls, image: Image, decode: ImageDecoder, hooks: AdapterHooks) -> Self:
        """Apply `hooks.preprocess`, if any, to `image`, which `decode` returned."""
        return cls(image) if hooks.preprocess is None else cls(hooks.preprocess(image), decode)


def matches_preprocess(transform: PixelTransform, hooks: AdapterHooks) -> bool:
    """Return whether `transform` and `hooks.preprocess` give equal arrays for images of noise. It may load a model."""
    generator = np.random.default_rng(0)
    for shape in PROBE_SHAPES:
        image = fromarray(generator.integers(0, 256, shape, np.uint8))
        expected: Any = hooks.preprocess and hooks.preprocess(image)
        is_pixel_array = isinstance(expected, np.ndarray) and expected.dtype == np.uint8
        if not (is_pixel_array and np.array_equal(transform(image), expected)):
            return False
    return True


def load_pairs[T](hooks: AdapterHooks, pairs: Sequence[tuple[T, ImageRef]]) -> list[tuple[T, LoadedImage]]:
    """Replace the image reference of each of `pairs` with the loaded image. Each distinct image is loaded once."""
    if not hooks.reads_images:
        return [(caption, LoadedImage(None)) for caption, _ in pairs]
    images = {image.digest: image for _, image in pairs}
    loaded = {digest: LoadedImage.from_image(image.open(), image.open, hooks) for digest, image in images.items()}
    return [(caption, loaded[image.digest]) for caption, image in pairs]


def encode_loaded_images(adapter: Any, images: Sequence[LoadedImage]) -> object:
    """Call `adapter.encode_images` on `images`, without preprocessing them again."""
    return call_with_images(adapter, adapter.encode_images, images)


def score_loaded_pairs(adapter: Any, pairs: Sequence[tuple[Caption, LoadedImage]]) -> object:
    """Call `adapter.score_pairs` on `pairs`, without preprocessing their images again."""
    captions = [caption for caption, _ in pairs]
    images = [image for _, image in pairs]
    return call_with_images(adapter, lambda values: adapter.score_pairs(values, captions), images)


def call_with_images(adapter: Any, method: Callable[[list[Any]], object], images: Sequence[LoadedImage]) -> object:
    """Call `method` on the values of `images`, which `adapter.preprocess` and its aliases then return unchanged.

    An adapter that converts or crops an image before it calls `preprocess` fails on those. It gets the PIL images.
    """
    values = [image.value for image in images]
    if images[0].decode is None or is_built_in(adapter):
        return method(values)
    preprocess = adapter.preprocess
    value_ids = set(map(id, values))
    was_called = False

    def return_unchanged(image: object) -> object:
        """Return the preprocessed `image`. Raise `ValueError` for any other object."""
        if id(image) not in value_ids:
            raise ValueError("`preprocess` was called on a copy of an image to which the engine has applied it.")
        return image

    def apply_once(image: object, *arguments: object, **keywords: object) -> object:
        return image if id(image) in value_ids else preprocess(image, *arguments, **keywords)

    def record_call(*arguments: object, **keywords: object) -> object:
        """Call the adapter's `preprocess`, and set `was_called`."""
        nonlocal was_called
        was_called = True
        return preprocess(*arguments, **keywords)

    try:
        with ExitStack() as stack:
            for name in _find_aliases(adapter, preprocess):
                stack.enter_context(_replace_attribute(adapter, name, apply_once))
            stack.enter_context(_replace_attribute(adapter, "preprocess", return_unchanged))
            return method(values)
    except (AttributeError, TypeError, ValueError) as error:
        decoded = {image: image.decode() for image in dict.fromkeys(images) if image.decode}
        try:
            with _replace_attribute(adapter, "preprocess", record_call):
                output = method([decoded[image] for image in images])
        except Exception:
            if was_called:
                raise
        if was_called:
            return output
        error.add_note(f"The engine applied {type(adapter).__name__}.preprocess to each image before this call.")
        raise


def _find_aliases(adapter: object, preprocess: object) -> list[str]:
    """Return the names of the other instance attributes of `adapter` that hold `preprocess`."""
    attributes = getattr(adapter, "__dict__", {})
    if hasattr(adapter, "named_children"):  # a torch module keeps its submodules apart from its other attributes
        attributes = attributes | attributes.get("_modules", {})
    return [
        name
        for name, value in attributes.items()
        if name != "preprocess" and (value is preprocess or (inspect.ismethod(value) and value == preprocess))
    ]


@contextmanager
def _replace_attribute(adapter: object, name: str, function: Callable[..., object]) -> Iterator[None]:
    """Set the attribute `name` of `adapter` to `function` for the duration of the block."""
    # An instance attribute cannot override a property or a slot, so those are replaced on the class.
    is_on_class = hasattr(getattr(type(adapter), name, None), "__set__") or not hasattr(adapter, "__dict__")
    owner = type(adapter) if is_on_class else adapter
    accessor: Any = type if is_on_class else object  # bypasses the `__setattr__` of a torch module or frozen class
    original = vars(owner).get(name)
    accessor.__setattr__(owner, name, staticmethod(function))
    try:
        yield
    finally:
        if original is None:
            accessor.__delattr__(owner, name)
        else:
            accessor.__setattr__(owner, name, original)
