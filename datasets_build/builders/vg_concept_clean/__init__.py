"""`vg-concept-clean`: the rows of vg-concept, with unchanged ids, whose answer two model labelling passes confirm."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from datasets_build.builders import vg_concept
from datasets_build.builders.vg_concept_clean.labels import LabelPair, compute_agreement, labels_of, load_labels
from datasets_build.schema import Draft, Row
from datasets_build.schema.manifest import DroppedRow
from datasets_build.storage.reader import read_manifest, read_split
from datasets_build.utils.errors import ConceptBenchError

__all__ = ["INFO", "LabelPair", "build", "get_row_labels", "labels_of"]

FULL_ROW_COUNT = 4_314
AGREEMENT = compute_agreement(load_labels().values())
INFO = vg_concept.INFO.model_copy(
    update={
        "name": "vg-concept-clean",
        "description": f"The {FULL_ROW_COUNT:,} rows of vg-concept whose sentence two looks call true of the positive "
        "photograph and false of the negative, without repeats. The looks are model-labelled: one vision-language "
        "model made both, in separate contexts, from the photograph and its shuffled sentences, blind to which is "
        f"the positive and to all scores. They agree on {AGREEMENT.observed:.1%} of {len(load_labels()):,} pairs "
        f"(Cohen's kappa {AGREEMENT.kappa:.2f}). A model repeats its own mistakes, so that overstates their accuracy.",
    }
)


def build(source: Path | None, work: Path) -> Draft:
    """Filter vg-concept, built from `source`. Without `source`, an existing build is preferred to a download."""
    existing = None if source else _read_official_build(work.parent / vg_concept.INFO.name)
    unfiltered = existing or vg_concept.build(source, work)
    rows, dropped = filter_confirmed_rows(unfiltered.rows)
    info = INFO.model_copy(update={"version": unfiltered.info.version, "subset": len(rows) < FULL_ROW_COUNT})
    return Draft(info, rows, dropped, unfiltered.sources, {"test": FULL_ROW_COUNT})


def get_row_labels(row: Row) -> tuple[LabelPair | None, ...]:
    """Return the labels of the sentence of a vg-concept `row` for its positive image and for its negative image."""
    sentence = row.captions[0].text
    return tuple(labels_of(int(row.extra[column] or 0), sentence) for column in vg_concept.IMAGE_ID_COLUMNS)


def filter_confirmed_rows(rows: Sequence[Row]) -> tuple[list[Row], list[DroppedRow]]:
    """Partition `rows` into those that both labelling passes confirm and the rest. Duplicates keep the lowest id."""
    row_by_key: dict[tuple[str, ...], Row] = {}
    dropped = []
    for row in sorted(rows, key=lambda row: int(row.id)):
        positive, negative = get_row_labels(row)
        key = (row.captions[0].text.casefold().rstrip(". "), *(image.digest for image in row.images))
        if positive != ("true", "true"):
            dropped.append(DroppedRow(id=row.id, reason="not both looks call the sentence true of the positive"))
        elif negative != ("false", "false"):
            dropped.append(DroppedRow(id=row.id, reason="not both looks call the sentence false of the negative"))
        elif key in row_by_key:
            dropped.append(DroppedRow(id=row.id, reason="repeats an earlier row"))
        else:
            row_by_key[key] = row
    return list(row_by_key.values()), dropped


def _read_official_build(dataset_dir: Path) -> Draft | None:
    """Return the vg-concept in `dataset_dir` if it is readable and has the official fingerprint."""
    with suppress(ConceptBenchError):
        split = read_split(dataset_dir)
        if split.fingerprint == vg_concept.FINGERPRINT:
            return Draft(split.info, split.rows, sources=read_manifest(dataset_dir).sources)
    return None
