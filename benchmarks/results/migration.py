"""Migrates results of formats 1 and 2: missing fields are derived, and no stored value changes."""

import json
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

from benchmarks.estimates import GroupSummary
from benchmarks.predictions import Predictions
from benchmarks.results.declarations import (
    NO_TRAINING,
    TRAINING_SPLITS,
    UNKNOWN,
    Declaration,
    merge_declarations,
    parse_stored_declarations,
)
from benchmarks.results.record import ResultRecord
from benchmarks.summary import misstatement, summarize
from datasets_build.builders import VISUAL_GENOME_COLLECTIONS, get_image_collections
from datasets_build.utils.errors import CorruptFileError
from datasets_build.utils.hashing import hash_json

_ADAPTERS_WITHOUT_WEIGHTS = ("random", "text-only")
_DATASET_LISTED_BY_ADAPTER = {"relationclip-plus": "bla-roles"}  # it listed that dataset's images by id


def migrate_record[RecordT: ResultRecord](record: RecordT, predictions: Predictions, path: Path) -> RecordT:
    """Check `record`, read from `path` in format 1 or 2, against `predictions`, and add the fields of format 3."""
    if record.format == 1:
        record = _add_format_2_fields(record, predictions)
    if record.evidence_sha256 is None and (mismatch := _find_mismatch(record, predictions, path)):
        raise CorruptFileError(
            f"{path.with_suffix('.parquet')} is damaged, or its .json was edited. {mismatch} "
            "Restore both files, or run the benchmark again."
        )
    adapter = record.adapter.model_copy(update={"declarations": _derive_declarations(record)})
    return record.model_copy(update={"adapter": adapter})


def _find_mismatch(record: ResultRecord, predictions: Predictions, path: Path) -> str | None:
    """Describe how `record` and `predictions` are inconsistent, or return `None`.

    These formats have no checksum, but the name of `path` ends in a hash of the scores and ranks unless it was renamed.
    """
    name_hash = re.search(r"-([0-9a-f]{10})$", path.stem)
    if name_hash is None:
        return misstatement(record, predictions)
    stored = json.loads(path.read_bytes())
    identity = {key: stored[key] for key in ("benchmark", "adapter")}
    if not hash_json(identity, record.run.precision, predictions.compute_digest()).startswith(name_hash[1]):
        return f"They do not match the hash in their name (after a deliberate edit, remove {name_hash[0]} from both)."
    row_counts = Counter(predictions.rows.type)
    if row_counts.total() != record.n or any(row_counts[name] != group.n for name, group in record.by_type.items()):
        return "They differ in the row count of a type."
    return None


def _add_format_2_fields[RecordT: ResultRecord](record: RecordT, predictions: Predictions) -> RecordT:
    """Return `record` with what format 1 lacks: the chance levels of `predictions`, and a localizer's training data."""
    summary = summarize(predictions, intervals=False)
    adapter = record.adapter
    if adapter.config.get("localizer") == "owlvit" and not adapter.trained_on:
        adapter = adapter.model_copy(update={"trained_on": ("visual-genome",)})
    by_type = _copy_chance_levels(summary.by_type, record.by_type)
    by_label = _copy_chance_levels(summary.by, record.by)
    return record.model_copy(update={"by_type": by_type, "by": by_label, "chance": summary.chance, "adapter": adapter})


def _copy_chance_levels(source: dict[str, GroupSummary], target: dict[str, GroupSummary]) -> dict[str, GroupSummary]:
    """Return the groups of `target`, each with the chance levels of the group of the same name in `source`."""
    return {
        name: group.model_copy(update={"chance": source[name].chance}) if name in source else group
        for name, group in target.items()
    }


def _derive_declarations(record: ResultRecord) -> tuple[Declaration, ...]:
    """Return the typed declarations that follow from the free-text `trained_on`, checkpoint and command of `record`."""
    adapter = record.adapter
    # `--name` replaced `adapter.name`, but not the adapter in the command.
    built_in_name = None if adapter.code else dict(pairwise(record.run.command)).get("--adapter", adapter.name)
    listed_dataset = (
        adapter.training.dataset if adapter.training else _DATASET_LISTED_BY_ADAPTER.get(built_in_name or "")
    )
    listed_values = {listed_dataset, *(f"{listed_dataset}/{split}" for split in TRAINING_SPLITS)}
    values = [value for value in adapter.trained_on if value not in listed_values]
    declarations = list(parse_stored_declarations(values, record.benchmark.name))
    if not declarations:
        declarations.append(NO_TRAINING if built_in_name in _ADAPTERS_WITHOUT_WEIGHTS else UNKNOWN)
    if listed_dataset:
        # Format 2 counted `pictures_seen` by Visual Genome's image ids, and by no other collection's.
        is_compared_by_id = record.format == 2 and all(
            get_image_collections(name) == VISUAL_GENOME_COLLECTIONS for name in (listed_dataset, record.benchmark.name)
        )
        declarations += [
            Declaration(kind="dataset", name=listed_dataset, split=split, compared_by_id=is_compared_by_id)
            for split in TRAINING_SPLITS
        ]
    return merge_declarations(declarations, ())
