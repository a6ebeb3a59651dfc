"""Converts the rows of a split, of any task type, to training examples and batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from datasets_build.schema import Caption, Row, Split
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import TaskType

type Cell = tuple[int, int]  # (caption index, image index) in a score matrix
type CaptionConverter = Callable[[Sequence[Caption]], list[Caption]]


class Example(NamedTuple):
    """One row in the encoder's input format. `positives` indexes its `captions` and `images`."""

    captions: tuple[Caption, ...]
    images: tuple[ImageRef, ...]
    positives: tuple[Cell, ...]

    def list_choices(self) -> list[tuple[Cell, Cell]]:
        """Return all (positive, negative) cells that differ in the image or, with only one image, in the caption."""
        choices = []
        for positive in self.positives:
            caption_index, image_index = positive
            if len(self.images) > 1:
                candidates = [(caption_index, index) for index in range(len(self.images))]
            else:
                candidates = [(index, image_index) for index in range(len(self.captions))]
            choices += [(positive, candidate) for candidate in candidates if candidate not in self.positives]
        return choices

    def drop_negatives(self) -> Example:
        """Return a copy without the captions and images that belong to no positive pair."""
        last_caption, last_image = self.positives[-1]
        return Example(self.captions[: last_caption + 1], self.images[: last_image + 1], self.positives)


@dataclass(frozen=True)
class Batch:
    """Distinct captions and images, with labels on their score matrix. `positives[i]` should beat `negatives[i]`."""

    captions: list[Caption]
    images: list[ImageRef]
    is_positive: list[list[bool]]  # (captions, images)
    positives: list[Cell]
    negatives: list[Cell]


class ExampleSet:
    """The training examples of a split."""

    def __init__(self, split: Split, convert_captions: CaptionConverter, keep_negatives: bool) -> None:
        """Apply `convert_captions` to the rows of `split`. Without `keep_negatives`, keep only the positive pairs."""
        rows = sorted(split.rows, key=lambda row: row.id)  # the fingerprint ignores row order, so training must too
        captions = list(dict.fromkeys(caption for row in rows for caption in row.captions))
        converted = dict(zip(captions, convert_captions(captions), strict=True))
        examples = [
            Example(
                captions=tuple(converted[caption] for caption in row.captions),
                images=row.images,
                positives=_list_positive_cells(row, split.info.shape),
            )
            for row in rows
        ]
        self._positive_pairs = {
            (example.captions[caption_index], example.images[image_index])
            for example in examples
            for caption_index, image_index in example.positives
        }
        if keep_negatives:
            self.items = [example for example in examples if not _has_indistinguishable_negative(example)]
        else:
            self.items = list(dict.fromkeys(example.drop_negatives() for example in examples))

    def collate_batch(self, examples: Sequence[Example]) -> Batch:
        """Merge `examples` into one batch. A pair that is positive in any row of the split is labelled positive."""
        captions, images = list_distinct_inputs(examples)
        row_by_caption = {caption: index for index, caption in enumerate(captions)}
        column_by_image = {image: index for index, image in enumerate(images)}

        def get_batch_cell(example: Example, cell: Cell) -> Cell:
            return row_by_caption[example.captions[cell[0]]], column_by_image[example.images[cell[1]]]

        positives, negatives = [], []
        for example in examples:
            for positive, negative in example.list_choices():
                positives.append(get_batch_cell(example, positive))
                negatives.append(get_batch_cell(example, negative))
        is_positive = [[(caption, image) in self._positive_pairs for image in images] for caption in captions]
        return Batch(captions, images, is_positive, positives, negatives)


def _list_positive_cells(row: Row, task_type: TaskType) -> tuple[Cell, ...]:
    """Return the cells of the score matrix of `row` whose caption and image match."""
    if task_type is TaskType.MATCH:
        return (0, 0), (1, 1)
    return tuple(product(range(len(row.captions))[: row.true_count], range(len(row.images))[: row.true_count]))


def _has_indistinguishable_negative(example: Example) -> bool:
    """Return whether a negative pair of `example` equals a positive pair after caption conversion."""
    positives = {(example.captions[caption_index], image_index) for caption_index, image_index in example.positives}
    return any(
        (example.captions[caption_index], image_index) in positives
        for _, (caption_index, image_index) in example.list_choices()
    )


def list_distinct_inputs(examples: Sequence[Example]) -> tuple[list[Caption], list[ImageRef]]:
    """Return the distinct captions and the distinct images of `examples`, in order of first occurrence."""
    return (
        list(dict.fromkeys(caption for example in examples for caption in example.captions)),
        list(dict.fromkeys(image for example in examples for image in example.images)),
    )
