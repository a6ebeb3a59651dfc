"""Decides the training-data level of a result from its declarations and the builder registry."""

from collections import defaultdict
from enum import StrEnum
from typing import NamedTuple

from benchmarks.results.declarations import (
    COLLECTIONS,
    TRAINING_SPLITS,
    Declaration,
    format_declarations,
    normalize_name,
)
from benchmarks.results.schema import AdapterRecord, BenchmarkRecord
from datasets_build.builders import VISUAL_GENOME_COLLECTIONS, get_built_in
from datasets_build.utils.record import Record


class ContaminationLevel(StrEnum):
    """How a model's training data relates to a benchmark. Of several that apply, the last one listed is reported."""

    CLEAN = "clean"
    UNKNOWN = "unknown"
    TRAIN_SPLIT = "train split"
    IMAGE_OVERLAP = "image overlap"
    CONTAMINATED = "contaminated"

    @property
    def is_ranked(self) -> bool:
        """Whether a result at this level may be ranked."""
        return self is not ContaminationLevel.CONTAMINATED

    @property
    def mark(self) -> str:
        """The footnote symbol that follows a score in a table."""
        return _LEGEND[self][0]

    @property
    def description(self) -> str:
        """The text that explains `mark` in a legend."""
        return _LEGEND[self][1]


_LEGEND = {
    ContaminationLevel.CLEAN: (
        "",
        "Trained on declared data that shares no image with the test split, as far as is known",
    ),
    ContaminationLevel.UNKNOWN: ("?", "Trained on data that is not declared"),
    ContaminationLevel.TRAIN_SPLIT: ("‡", "Trained on the benchmark's own train or validation split"),
    ContaminationLevel.IMAGE_OVERLAP: ("†", "Trained on the same image collection or images, with other annotations"),
    ContaminationLevel.CONTAMINATED: (
        "\N{MULTIPLICATION SIGN}",
        "Trained on the test rows, or the annotations that they were made from",
    ),
}


class Contamination(Record):
    """A training-data level, and the text of every finding that contributed to it."""

    level: ContaminationLevel
    reason: str


class _Finding(NamedTuple):
    """A level that applies to some training data, and the reason."""

    level: ContaminationLevel
    template: str = ""  # {} is replaced by the sources that share this finding


_CLEAN = _Finding(ContaminationLevel.CLEAN)


def assess_contamination(adapter: AdapterRecord, benchmark: BenchmarkRecord) -> Contamination:
    """Return the training-data level of `adapter` on `benchmark`. Every output takes its level from this function."""
    sources: dict[_Finding, list[str]] = defaultdict(list)
    if adapter.training and adapter.training.fingerprint == benchmark.fingerprint:
        sources[_Finding(ContaminationLevel.CONTAMINATED, "trained on the scored rows")] = []
    if count := adapter.shared_image_count:
        sources[_Finding(ContaminationLevel.IMAGE_OVERLAP, f"trained on {count:,} of this benchmark's images")] = []
    for declaration in adapter.declarations:
        sources[_assess_declaration(declaration, adapter, benchmark)].append(str(declaration))
    findings = sorted(sources, key=lambda finding: list(ContaminationLevel).index(finding.level), reverse=True)
    reasons = [finding.template.format(", ".join(sources[finding])) for finding in findings if finding != _CLEAN]
    return Contamination(
        level=findings[0].level, reason="; ".join(reasons) or format_declarations(adapter.declarations)
    )


def is_other_split(declaration: Declaration, benchmark: BenchmarkRecord) -> bool:
    """Return whether `declaration` is a split of `benchmark` other than the scored one."""
    return _is_same_dataset(declaration, benchmark) and declaration.split not in (None, benchmark.split)


def _is_same_dataset(declaration: Declaration, benchmark: BenchmarkRecord) -> bool:
    """Return whether `declaration` names the dataset of `benchmark`, or one that has the same splits."""
    split_group = get_built_in(benchmark.name).split_group
    is_in_group = bool(split_group) and get_built_in(declaration.name).split_group == split_group
    has_same_name = normalize_name(declaration.name) == normalize_name(benchmark.name)
    return declaration.kind == "dataset" and (has_same_name or is_in_group)


def _assess_declaration(declaration: Declaration, adapter: AdapterRecord, benchmark: BenchmarkRecord) -> _Finding:
    """Return the level and reason that one `declaration` of `adapter` gives on `benchmark`."""
    if declaration.kind == "unknown":
        return _Finding(ContaminationLevel.UNKNOWN, "some or all of its training data is not declared")
    if declaration.kind == "none":
        return _CLEAN
    if declaration.shared_rows:
        return _Finding(
            ContaminationLevel.CONTAMINATED,
            f"{declaration.shared_rows:,} of the scored rows are in its training data: {{}}",
        )
    if is_other_split(declaration, benchmark):
        if adapter.shared_image_count and declaration.shared_rows is None:
            return _Finding(ContaminationLevel.CONTAMINATED, "trained on {}, which may hold some of the scored rows")
        return _Finding(ContaminationLevel.TRAIN_SPLIT, "trained on this benchmark's own {}")
    if _is_same_dataset(declaration, benchmark):
        return _Finding(ContaminationLevel.CONTAMINATED, "trained on {}, and so on the scored rows")
    return _assess_other_source(declaration, adapter, benchmark)


def _assess_other_source(declaration: Declaration, adapter: AdapterRecord, benchmark: BenchmarkRecord) -> _Finding:
    """Assess whether the collection or other dataset in `declaration` shares annotations or images with `benchmark`."""
    annotations: tuple[str, ...]
    if declaration.kind == "collection":
        collections = COLLECTIONS[declaration.name].images
        annotations = (declaration.name,)
    else:
        source = get_built_in(declaration.name)
        is_disjoint = declaration.split in TRAINING_SPLITS and benchmark.name in source.disjoint_from
        if is_disjoint or (declaration.compared_by_id and not adapter.shared_image_count):
            return _CLEAN
        collections = source.collections
        annotations = source.annotations[:1]
    target = get_built_in(benchmark.name)
    if set(annotations) & set(target.annotations):
        return _Finding(ContaminationLevel.CONTAMINATED, "trained on {}, whose annotations this benchmark shares")
    target_collections = {*target.collections, *benchmark.collections}
    if target_collections & set(VISUAL_GENOME_COLLECTIONS):
        target_collections.update(VISUAL_GENOME_COLLECTIONS)
    if target_collections & set(collections):
        return _Finding(ContaminationLevel.IMAGE_OVERLAP, "trained on {}, which may share images with this benchmark")
    return _CLEAN
