"""The in-memory types of a dataset: captions, rows and splits."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import DatasetInfo, DroppedRow, SourceFile

SPLITS = ("train", "validation", "test")
SPLIT_NAMES = {name: name for name in SPLITS} | dict.fromkeys(("val", "valid", "dev"), "validation")
CLASS_REPEAT_COLUMN = "class_repeat"  # in `Row.extra`: how many earlier classes have the name of the row's class

CaptionField = Literal["text", "triplet", "tree", "graph"]
Cell = str | int | float | bool | None


class Triplet(NamedTuple):
    """The subject, verb and object of a caption. A role that the caption lacks is an empty string."""

    subject: str
    verb: str
    object: str


class Graph(NamedTuple):
    """A predicate-argument graph, with edges predicate → role → argument. Role nodes are "0", "1", ..."""

    nodes: tuple[str, ...]
    edges: tuple[tuple[int, int], ...]

    @classmethod
    def from_predicates(cls, words: Sequence[str], predicates: Sequence[tuple[int, Sequence[int | None]]]) -> Graph:
        """Build a graph from (predicate, arguments) `predicates`, all indices into `words`. `None` skips a role."""
        nodes = list(words)
        edges = []
        for predicate, arguments in predicates:
            for role, argument in enumerate(arguments):
                if argument is not None:
                    edges += [(predicate, len(nodes)), (len(nodes), argument)]
                    nodes.append(str(role))
        return cls(tuple(nodes), tuple(edges))

    def to_json(self) -> str:
        """Serialize the graph as `{"nodes": [...], "edges": [[source, target], ...]}`."""
        return json.dumps(self._asdict())

    @classmethod
    def from_json(cls, text: str) -> Graph:
        """Parse `text` in the format of `to_json`."""
        stored = json.loads(text)
        return cls(tuple(stored["nodes"]), tuple((source, target) for source, target in stored["edges"]))


class Caption(NamedTuple):
    """A sentence, with the structure that its dataset provides. `tree` is bracketed: `(S (NP ...) (VP ...))`."""

    text: str
    triplet: Triplet | None = None
    tree: str | None = None
    graph: Graph | None = None


@dataclass(frozen=True, slots=True)
class Row:
    """One example. In a choice task, the first `true_count` candidates (captions or images) are the true ones."""

    id: str
    captions: tuple[Caption, ...]
    images: tuple[ImageRef, ...]
    type: str | None = None
    split: str = "test"
    extra: Mapping[str, Cell] = field(default_factory=dict)
    true_count: int = 1

    @property
    def false_count(self) -> int:
        """The number of false candidates."""
        return max(len(self.captions), len(self.images)) - self.true_count


@dataclass(frozen=True)
class Split:
    """The available rows of one split. `full_rows` is the row count of the complete upstream split, if known."""

    info: DatasetInfo
    name: str
    rows: tuple[Row, ...]
    full_rows: int | None = None

    @cached_property
    def fingerprint(self) -> str:
        """The SHA-256 of all rows and images. It ignores row order, file names and empty cells."""
        entries = []
        for row in self.rows:
            extra = sorted((column, cell) for column, cell in row.extra.items() if cell is not None)
            parts = [row.id, row.type, row.captions, [image.digest for image in row.images], extra]
            entries.append(json.dumps(parts if row.true_count == 1 else [*parts, row.true_count]))
        if self.info.classes:
            entries.append(json.dumps({"classes": sorted(self.info.classes), "templates": sorted(self.info.templates)}))
        hasher = hashlib.sha256(self.info.shape.encode())
        for entry in sorted(entries):
            hasher.update(f"\n{entry}".encode())
        return hasher.hexdigest()

    @property
    def images(self) -> list[ImageRef]:
        """The distinct images of the rows."""
        return get_distinct_images(self.rows)


@dataclass(frozen=True)
class Draft:
    """A builder's output, before it is written. `full_rows` has the complete upstream row count of each split."""

    info: DatasetInfo
    rows: Sequence[Row]
    dropped: Sequence[DroppedRow] = ()
    sources: Sequence[SourceFile] = ()
    full_rows: Mapping[str, int] = field(default_factory=dict)

    def get_splits(self) -> dict[str, Split]:
        """Group the rows by split name."""
        return {
            name: Split(self.info, name, tuple(row for row in self.rows if row.split == name), self.full_rows.get(name))
            for name in sorted({row.split for row in self.rows})
        }


class ClassIndices(NamedTuple):
    """The classes of a classification: one for each distinct name, followed by those that repeat a name."""

    names: list[str]
    repeated: list[int]  # for each class that repeats a name, the index of that name in `names`
    labels: list[int]  # the class index of each row


def index_classes(info: DatasetInfo, rows: Sequence[Row]) -> ClassIndices:
    """Assign an index to each of `info.classes`, including those that share a name, and look up those of `rows`."""
    counts = Counter(info.classes)
    names = sorted(counts)
    keys = [(name, 0) for name in names] + [(name, repeat) for name in names for repeat in range(1, counts[name])]
    index_by_key = {key: index for index, key in enumerate(keys)}
    labels = []
    for row in rows:
        name = row.captions[0].text
        repeat = int(row.extra.get(CLASS_REPEAT_COLUMN) or 0) if counts[name] > 1 else 0
        labels.append(index_by_key[name, repeat])
    return ClassIndices(names, [index_by_key[name, 0] for name, repeat in keys if repeat], labels)


def get_distinct_images(rows: Sequence[Row]) -> list[ImageRef]:
    """Return the distinct images of `rows`. Two crops of one file count as two images."""
    return list({image.digest: image for row in rows for image in row.images}.values())


def get_distinct_files(rows: Sequence[Row]) -> list[ImageRef]:
    """Return one uncropped image for each distinct image file of `rows`."""
    image_by_hash = {image.content_hash: image for row in rows for image in row.images}
    return [image.uncropped for image in image_by_hash.values()]
