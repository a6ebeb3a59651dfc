"""Samples rows for `--limit`, and labels them for `--by`."""

from collections import defaultdict
from collections.abc import Sequence

from datasets_build.schema import Row
from datasets_build.schema.manifest import PairedDesign, TaskType
from datasets_build.schema.pairs import group_pairs
from datasets_build.storage.columns import row_to_record
from datasets_build.utils.errors import InvalidArgumentError
from datasets_build.utils.hashing import hash_json


def sample_rows(rows: Sequence[Row], limit: int | None, seed: int, design: PairedDesign | None = None) -> Sequence[Row]:
    """Return at most `limit` of `rows` in complete mirrored groups, but at least one group.

    Groups are ordered by the hash of `seed` and their ids, so no library's generator or row order affects the sample.
    With a `design`, the groups are its pairs, which are validated even if `limit` is `None`.
    """
    pairs = [tuple(row.id for row in pair) for pair in group_pairs(rows, design)] if design else []
    if limit is None:
        return rows
    if limit < 1:
        raise InvalidArgumentError(f"--limit is {limit}; expected 1 or more.")
    sampled_ids: set[str] = set()
    for row_ids in sorted(
        pairs or _find_mirrored_groups(rows, seed), key=lambda row_ids: hash_json(seed, *sorted(row_ids))
    ):
        if not sampled_ids or len(sampled_ids) + len(row_ids) <= limit:
            sampled_ids.update(row_ids)
    return [row for row in rows if row.id in sampled_ids]


def _find_mirrored_groups(rows: Sequence[Row], seed: int) -> list[tuple[str, ...]]:
    """Partition the ids of `rows` into groups with equal candidates and one row per true answer, and single rows."""
    # Row ids by the set of candidates, and then by the set of true candidates.
    row_ids: dict[frozenset[str], dict[frozenset[str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in sorted(rows, key=lambda row: hash_json("mirror", seed, row.id)):
        if len(row.images) == 1:
            candidates = [caption.text for caption in row.captions]
        else:
            candidates = [image.digest for image in row.images]
        row_ids[frozenset(candidates)][frozenset(candidates[: row.true_count])].append(row.id)
    groups: list[tuple[str, ...]] = []
    for ids_by_answer in row_ids.values():
        if len(ids_by_answer) > 1:
            groups += zip(*ids_by_answer.values(), strict=False)
    grouped_ids = {row_id for group in groups for row_id in group}
    return groups + [(row.id,) for row in rows if row.id not in grouped_ids]


def get_group_labels(rows: Sequence[Row], task_type: TaskType, by: str | None) -> list[str | None]:
    """Return each row's value in the column `by`, matched case-insensitively, or all `None` if `by` is `None`."""
    if by is None:
        return [None] * len(rows)
    records = [row_to_record(row, task_type, lambda image: image.digest[:16]) for row in rows]
    columns = {name.casefold(): name for record in records for name, value in record.items() if value is not None}
    if by.casefold() not in columns:
        raise InvalidArgumentError(f"--by: there is no column {by!r}. Columns: {', '.join(columns.values())}.")
    values = (record.get(columns[by.casefold()]) for record in records)
    return ["(empty)" if value is None else str(value) for value in values]
