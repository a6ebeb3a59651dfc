"""Builds the examples of a board for the failure browser, within the limits of the dataset's licence.

A row of a choice task is one example. A row of a match task gives one for each of its two captions, as its accuracy
counts them. A retrieval task has one for each caption query and one for each image query.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from benchmarks.predictions import DIRECTIONS
from datasets_build.builders import vg_concept, vg_concept_clean
from datasets_build.schema import Graph, Row, Triplet
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import TaskType
from leaderboard.boards import Board, number_duplicates
from leaderboard.site.datasets import Dataset

LABELLED_DATASETS = (vg_concept.INFO.name, vg_concept_clean.INFO.name)


@dataclass(frozen=True)
class Example:
    """The content of one card in the failure browser."""

    id: str
    type: str | None
    true_count: int = 1
    captions: Sequence[tuple[str, str]] = ()  # (text, formatted graph); empty if unknown or withheld
    images: Sequence[ImageRef] = ()  # empty if unknown or withheld
    negative_descriptions: Sequence[str] = ()  # of each false image, where known
    labels: Sequence[str] = ()  # for each image, the model labels of whether the caption is true of it
    is_clean: bool | None = None  # whether vg-concept-clean keeps the row
    exclusion_reason: str = ""  # why it does not
    direction: str = ""  # of a retrieval query


@dataclass(frozen=True)
class Outcomes:
    """One entry's outcome on each example."""

    is_correct: NDArray[np.bool_]
    is_tied: NDArray[np.bool_]  # not correct, but random tie-breaking could make it correct
    values: NDArray[np.float32]  # candidate scores, true ones first; for retrieval, the counts above and tied


def build_examples(board: Board, dataset: Dataset) -> list[Example]:
    """Return the examples of `board` in the order of `compute_outcomes`, with captions and images from `dataset`."""
    row_by_key = dataset.load_rows(board.benchmark.split)
    if row_by_key:
        rows = [row_by_key.get(key) for key in board.reference.evidence.rows.get_keys()]
    else:
        rows = [None] * board.row_count
    with_images = dataset.info is not None and dataset.info.republish == "everything"
    if board.benchmark.shape is TaskType.RETRIEVE:
        return list(_iter_retrieval_examples(board, rows, with_images))
    if board.benchmark.shape is TaskType.MATCH:
        return list(_iter_match_examples(board, rows, with_images))
    return list(_iter_choice_examples(board, rows, with_images))


def _iter_choice_examples(board: Board, rows: Sequence[Row | None], with_images: bool) -> Iterator[Example]:
    """Yield one example for each row of `board`. `rows` holds its dataset row, or `None` if that is unavailable."""
    available_rows = [row for row in rows if row]
    true_caption_by_image = {row.images[0].digest: row.captions[0].text for row in available_rows}
    has_image_ids = all(vg_concept.IMAGE_ID_COLUMNS[0] in row.extra for row in available_rows)
    is_labelled = board.benchmark.name in LABELLED_DATASETS and has_image_ids
    excluded_rows = vg_concept_clean.filter_confirmed_rows(available_rows)[1] if is_labelled else []
    exclusion_reason_by_id = {row.id: row.reason for row in excluded_rows}
    stored = board.reference.evidence.rows
    for row_id, row_type, true_count, row in zip(stored.id, stored.type, stored.true_count, rows, strict=True):
        if row is None:
            yield Example(row_id, row_type, true_count)
            continue
        yield Example(
            row_id,
            row_type,
            true_count,
            captions=_list_captions(row),
            images=row.images if with_images else (),
            negative_descriptions=[
                _format_negative_triplet(row) or true_caption_by_image.get(image.digest, "")
                for image in row.images[true_count:]
            ],
            labels=_format_labels(row) if is_labelled else (),
            is_clean=row.id not in exclusion_reason_by_id if is_labelled else None,
            exclusion_reason=exclusion_reason_by_id.get(row.id, ""),
        )


def _iter_match_examples(board: Board, rows: Sequence[Row | None], with_images: bool) -> Iterator[Example]:
    """Yield two examples for each of the `rows` of `board`: each caption, with its true image first."""
    stored = board.reference.evidence.rows
    for row_id, row_type, row in zip(stored.id, stored.type, rows, strict=True):
        captions = _list_captions(row) if row else []
        images = row.images if row and with_images else ()
        for step in (1, -1):
            ordered = captions[::step]
            descriptions = [graph or text for text, graph in ordered[1:]]
            yield Example(row_id, row_type, 1, ordered[:1], images[::step], descriptions)


def _iter_retrieval_examples(board: Board, rows: Sequence[Row | None], with_images: bool) -> Iterator[Example]:
    """Yield one example for each query of `board`, in both directions, with content from `rows`."""
    predictions = board.reference.evidence
    indices_by_query: dict[str, list[int]] = defaultdict(list)  # a query is a row id or an image hash
    for index, (row_id, image_hashes) in enumerate(zip(predictions.rows.id, predictions.rows.images, strict=True)):
        indices_by_query[row_id].append(index)
        indices_by_query[image_hashes[0]].append(index)
    for direction in DIRECTIONS:
        queries = predictions.queries[direction]
        for query, types in zip(queries.id, queries.types, strict=True):
            indices = indices_by_query[query]
            query_rows = list(filter(None, (rows[index] for index in indices)))
            captions = [caption for row in query_rows for caption in _list_captions(row)]
            images = query_rows[0].images if query_rows and with_images else ()
            example_id = predictions.rows.id[indices[0]] if indices else query  # an image takes its first row's id
            yield Example(example_id, next(iter(types), None), 1, captions, images, direction=direction)


def compute_outcomes(board: Board, entry_index: int) -> Outcomes:
    """Return the outcomes of the entry of `board` at `entry_index`, in the order of `build_examples`."""
    predictions = board.entries[entry_index].run.result.evidence
    order = board.aligned.orders[entry_index]
    if predictions.task_type is TaskType.RETRIEVE:
        counts_by_direction = []
        for direction in DIRECTIONS:
            queries = predictions.queries[direction]
            index_by_query = {query: index for index, query in enumerate(queries.id)}
            indices = [index_by_query[query] for query in board.reference.evidence.queries[direction].id]
            counts_by_direction.append(np.stack([queries.above, queries.tied], axis=1)[indices])
        counts = np.concatenate(counts_by_direction).astype(np.float32)  # (queries, 2)
        return Outcomes(counts.sum(axis=1) == 0, (counts[:, 0] == 0) & (counts[:, 1] > 0), counts)
    if predictions.task_type is TaskType.MATCH:
        scores = predictions.rows.scores[order][:, [0, 1, 3, 2]].reshape(-1, 2)  # (2 * rows, 2), true image first
        return Outcomes(scores[:, 0] > scores[:, 1], scores[:, 0] == scores[:, 1], scores)
    credit = board.aligned.metrics[0].values[entry_index]
    return Outcomes(credit == 1, (credit > 0) & (credit < 1), predictions.rows.scores[order])


def _list_captions(row: Row) -> list[tuple[str, str]]:
    """Return each caption of `row` as (text, formatted graph). Graphs are given only if two texts are equal."""
    is_ambiguous = len({caption.text for caption in row.captions}) < len(row.captions)
    return [
        (caption.text, format_graph(caption.graph) if is_ambiguous and caption.graph else "")
        for caption in row.captions
    ]


def _format_negative_triplet(row: Row) -> str:
    """Return the subject, verb and object of the false image of `row`, or "" if it has no such columns."""
    words = (row.extra.get(f"neg_{slot}") for slot in Triplet._fields)
    return ", ".join(str(word) for word in words if word)


def _format_labels(row: Row) -> list[str]:
    """Return the distinct model labels of each image of `row`, joined in the order they were given."""
    return [", then ".join(dict.fromkeys(labels or ())) for labels in vg_concept_clean.get_row_labels(row)]


def format_graph(graph: Graph) -> str:
    """Return `graph` as text, such as `face(blue player, chair), with(chair, umbrella)`. Equal names are numbered."""
    entity_by_role = dict(graph.edges)
    arguments_by_predicate: dict[int, list[int]] = defaultdict(list)
    for predicate, role in graph.edges:
        if graph.nodes[role].isdigit() and role in entity_by_role:
            arguments_by_predicate[predicate].append(entity_by_role[role])
    entities = sorted({entity for arguments in arguments_by_predicate.values() for entity in arguments})
    names = []
    for entity in entities:
        attributes = [predicate for predicate, arguments in arguments_by_predicate.items() if arguments == [entity]]
        names.append(" ".join(graph.nodes[node] for node in [*attributes, entity]))
    name_by_entity = dict(zip(entities, number_duplicates(names, "{} {}"), strict=True))
    relations = [
        f"{graph.nodes[predicate]}({', '.join(name_by_entity[entity] for entity in arguments)})"
        for predicate, arguments in arguments_by_predicate.items()
        if len(arguments) > 1
    ]
    return ", ".join(relations or names)
