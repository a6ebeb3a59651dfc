"""Typed declarations of training data, and the parser of the values that `trained_on` accepts."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from datasets_build.builders import COCO_CAPTIONS, RESERVED_NAMES, VG_ANNOTATIONS, get_built_in
from datasets_build.schema import SPLITS
from datasets_build.utils.errors import InvalidArgumentError
from datasets_build.utils.record import Record

TRAINING_SPLITS = ("train", "validation")
CUSTOM_PREFIX = "custom:"


class Collection(NamedTuple):
    """A public training set that is not a built-in benchmark."""

    title: str
    images: tuple[str, ...] = ()  # the benchmarks' image collections that it overlaps
    aliases: tuple[str, ...] = ()


_COCO = ("coco",)
_VISUAL_GENOME = ("visual-genome",)
COLLECTIONS = {
    "coco": Collection("COCO", _COCO, ("ms-coco", "coco-2014", "coco-2017", "ms-coco-2014", "ms-coco-2017")),
    "visual-genome": Collection("Visual Genome", _VISUAL_GENOME, ("vg",)),
    COCO_CAPTIONS: Collection("COCO's captions", _COCO),
    VG_ANNOTATIONS: Collection("Visual Genome's relationships", _VISUAL_GENOME),
    "the-cauldron": Collection("The Cauldron", _COCO + _VISUAL_GENOME),
    "swig": Collection("SWiG", ("swig",), ("imsitu",)),
    "visdial": Collection("VisDial", ("visdial", "coco")),
    "commonpool": Collection("CommonPool", aliases=("datacomp",)),
    "conceptual-captions": Collection("Conceptual Captions", aliases=("cc3m", "cc12m")),
    "coyo": Collection("COYO"),
    "docmatix": Collection("Docmatix"),
    "flickr8k": Collection("Flickr8k", ("flickr8k",)),
    "flickr30k": Collection("Flickr30k", ("flickr8k",)),
    "imagenet": Collection("ImageNet"),
    "laion": Collection("LAION", aliases=("laion-400m", "laion-2b", "laion-5b")),
    "lvd": Collection("LVD-142M, Meta's images from the web"),
    "metaclip": Collection("MetaCLIP's image-text pairs from the web"),
    "objects365": Collection("Objects365"),
    "open-images": Collection("Open Images"),
    "openai-web": Collection("OpenAI's image-text pairs from the web"),
    "sbu": Collection("SBU Captions"),
    "webli": Collection("WebLI"),
    "webtext": Collection("WebText"),
    "yfcc": Collection("YFCC", aliases=("yfcc15m", "yfcc100m")),
}


class Declaration(Record):
    """One source of training data. A `dataset` is a built-in benchmark or a user's data; `none` means no weights."""

    kind: Literal["collection", "dataset", "unknown", "none"]
    name: str = ""
    split: str | None = None  # of a dataset; `None` means every split
    compared_by_id: bool = False  # whether `pictures_seen` counts every image that it shares with the benchmark
    shared_rows: int | None = None  # benchmark rows whose true pair it contains; `None` if they were not counted

    def __str__(self) -> str:
        """Return the declaration as a `trained_on` value, such as `bla-roles/train`."""
        return f"{self.name}/{self.split}" if self.split else self.name or self.kind


UNKNOWN = Declaration(kind="unknown")
NO_TRAINING = Declaration(kind="none")


def parse_declarations(values: Iterable[str], dataset_name: str | None = None) -> tuple[Declaration, ...]:
    """Parse the `trained_on` strings in `values`, and raise `InvalidArgumentError` for an invalid one.

    `dataset_name` names the dataset under evaluation, which needs no `custom:` prefix.
    """
    return tuple(_parse_declaration(value, dataset_name) for value in to_string_tuple(values))


def parse_stored_declarations(values: Iterable[str], dataset_name: str | None = None) -> tuple[Declaration, ...]:
    """Parse `trained_on` values from a stored file, which may be free text. An invalid one counts as `unknown`."""

    def parse_or_unknown(value: str) -> Declaration:
        """Parse `value`, or return `UNKNOWN` if it is invalid."""
        try:
            return _parse_declaration(value, dataset_name)
        except InvalidArgumentError:
            return UNKNOWN

    return tuple(map(parse_or_unknown, to_string_tuple(values)))


def to_string_tuple(values: Iterable[str]) -> tuple[str, ...]:
    """Return `values` as a tuple. A single string is one value, not a sequence of characters."""
    return (values,) if isinstance(values, str) else tuple(values)


def merge_declarations(by_adapter: Sequence[Declaration], by_user: Sequence[Declaration]) -> tuple[Declaration, ...]:
    """Return the union of `by_adapter` and `by_user`. A user's data replaces only the adapter's `unknown`."""
    if any(declaration != NO_TRAINING for declaration in by_user):
        by_adapter = [declaration for declaration in by_adapter if declaration != UNKNOWN]
    merged = dict.fromkeys([*by_adapter, *by_user])
    return tuple(declaration for declaration in merged if declaration != NO_TRAINING) or tuple(merged) or (UNKNOWN,)


def format_declarations(declarations: Iterable[Declaration]) -> str:
    """Return `declarations` as comma-separated titles, such as "WebLI, bla-roles/train"."""
    phrases = {"unknown": "undeclared data", "none": "no training"}
    titles = (
        COLLECTIONS[item.name].title if item.kind == "collection" else phrases.get(item.kind, str(item))
        for item in declarations
    )
    return ", ".join(dict.fromkeys(titles))


def normalize_name(name: str) -> str:
    """Remove case and punctuation from `name`, so that `Visual Genome` equals `visual-genome`."""
    return re.sub(r"[\W_]+", "", name.casefold().replace("++", "pp"))


def _parse_declaration(value: str, dataset_name: str | None) -> Declaration:
    """Parse one `trained_on` `value`, of the form `[custom:]NAME[/SPLIT]`. `dataset_name` is accepted as a NAME."""
    text = str(value).strip()
    name, separator, split_text = text.removeprefix(CUSTOM_PREFIX).partition("/")
    key = normalize_name(name)
    split = split_text.strip().casefold() if separator else None
    if split is None and key in ("unknown", "none"):
        return UNKNOWN if key == "unknown" else NO_TRAINING
    dataset_by_key = {normalize_name(dataset): dataset for dataset in (dataset_name, *RESERVED_NAMES) if dataset}
    for collection_name, collection in COLLECTIONS.items():
        if key in map(normalize_name, (collection_name, *collection.aliases)):
            if split is None or (split == "train" and collection_name not in (COCO_CAPTIONS, VG_ANNOTATIONS)):
                return Declaration(kind="collection", name=collection_name)
            if key not in dataset_by_key:
                raise InvalidArgumentError(
                    f"trained_on={value!r}: {collection_name} is declared without a split. For its images with "
                    f"annotations that no benchmark tests on, declare {' or '.join(collection.images or ['it'])}."
                )
    if key not in dataset_by_key and not (key and text.startswith(CUSTOM_PREFIX)):
        raise InvalidArgumentError(
            f"trained_on={value!r} is not a known source of training data. Give a collection "
            f"({', '.join(COLLECTIONS)}), a benchmark as NAME or NAME/SPLIT ({', '.join(RESERVED_NAMES)}), "
            f"{CUSTOM_PREFIX}NAME for data that overlaps none of these, unknown, or none for a model without weights."
        )
    name = dataset_by_key.get(key, name.strip())
    splits = get_built_in(name).splits if name in RESERVED_NAMES else SPLITS
    if split is not None and split not in splits:
        raise InvalidArgumentError(f"trained_on={value!r}: {name} has no split {split!r}. Splits: {', '.join(splits)}.")
    return Declaration(kind="dataset", name=name, split=split)
