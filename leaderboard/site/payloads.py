"""The data that the pages load. It is served as scripts, because `fetch` does not work on file:// URLs."""

import base64
import json
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from benchmarks.comparison.pairing import PairedMetric
from datasets_build.utils.lexicon import get_lemmas
from leaderboard.boards import Board
from leaderboard.ranking import RankedEntry
from leaderboard.site.examples import Example, Outcomes
from leaderboard.site.thumbnails import get_thumbnail_name


def format_script(payload: object) -> str:
    """Return a script that passes `payload`, as JSON, to the page that loads it."""
    return f"ConceptBench.receivePayload({json.dumps(payload, separators=(',', ':'))});\n"


def _encode_dictionary[Item: Hashable](rows: Iterable[Iterable[Item]]) -> dict[str, object]:
    """Dictionary-encode `rows`: return the distinct values, and each row as indices into them."""
    index_by_value: dict[Item, int] = {}
    encoded_rows = [[index_by_value.setdefault(value, len(index_by_value)) for value in row] for row in rows]
    return {"rows": encoded_rows, "values": list(index_by_value)}


def get_counted_entries(board: Board) -> list[RankedEntry]:
    """Return the entries of `board` whose misses are counted: the ranked ones or, without any, all but the controls."""
    return board.ranking.ranked or [entry for entry in board.ranked_entries if not entry.run.is_control]


def count_misses(board: Board, outcomes: Sequence[Outcomes]) -> list[int]:
    """Return, for each example, how many counted entries of `board` get it wrong. `outcomes` is by entry index."""
    counts = np.zeros(len(outcomes[0].is_correct), np.int64)
    for entry in get_counted_entries(board):
        counts += ~outcomes[entry.index].is_correct
    return [int(count) for count in counts]


def _list_inflections(examples: Sequence[Example]) -> list[tuple[str, list[str]]]:
    """Return each lemma with its inflected forms that occur in the captions of `examples`."""
    texts = {text for example in examples for text, _ in example.captions}
    forms_by_lemma: dict[str, list[str]] = defaultdict(list)
    for word in sorted(set(re.findall(r"[^\W_]+", " ".join(texts).lower()))):
        for lemma in get_lemmas(word) - {word}:
            forms_by_lemma[lemma].append(word)
    return sorted(forms_by_lemma.items())


def format_rows_script(examples: Sequence[Example], miss_counts: Sequence[int]) -> str:
    """Return rows.js, which holds `examples` and their `miss_counts` column by column."""
    attributes = (
        [(example.type, example.direction, example.true_count, example.is_clean, example.exclusion_reason)]
        for example in examples
    )
    return format_script(
        {
            "ids": [example.id for example in examples],
            "missCounts": miss_counts,
            "attributes": _encode_dictionary(attributes),
            "captions": _encode_dictionary(example.captions for example in examples),
            "inflections": _list_inflections(examples),
            "images": _encode_dictionary(map(get_thumbnail_name, example.images) for example in examples),
            "descriptions": _encode_dictionary(example.negative_descriptions for example in examples),
            "labels": _encode_dictionary(example.labels for example in examples),
        }
    )


def get_compared_metrics(board: Board) -> list[PairedMetric]:
    """Return the metrics that the head-to-head view of `board` tests: the headline ones, then the largest types."""
    metric_by_type = {metric.type: metric for metric in board.aligned.metrics}
    overall = [metric for metric in board.aligned.metrics if metric.type is None]
    return overall + [metric_by_type[row_type] for row_type in board.largest_types if row_type in metric_by_type]


def format_entry_script(board: Board, entry: RankedEntry, outcomes: Outcomes) -> str:
    """Return the script of `entry`: its `outcomes`, tie-adjusted means and differences from each earlier entry."""
    metrics = get_compared_metrics(board)
    differences_by_key = {}
    for other in board.entries[: entry.index]:
        differences = (metric.compute_difference(entry.index, other.index) for metric in metrics)
        differences_by_key[other.key] = [
            [float(f"{number:.6g}") for number in vars(difference).values()] for difference in differences
        ]
    return format_script(
        {
            "outcomes": np.select([outcomes.is_correct, outcomes.is_tied], [b"r", b"t"], b"w").tobytes().decode(),
            "values": base64.b64encode(outcomes.values.astype("<f4").tobytes()).decode(),
            "width": outcomes.values.shape[1],
            "depth": entry.run.result.evidence.depth,
            "means": [float(np.average(metric.values[entry.index], weights=metric.weights)) for metric in metrics],
            "differences": differences_by_key,
            "pHolm": entry.difference.p_holm if entry.rank and entry.difference else None,
        }
    )
