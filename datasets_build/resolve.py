"""Resolves a `--benchmark` value to its splits."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from datasets_build.builders import BUILDERS, SVO_PROBES_LOCALIZED, build_dataset
from datasets_build.schema import Split
from datasets_build.schema.manifest import TaskType
from datasets_build.storage.reader import is_dataset, list_built_datasets, read_manifest, read_split
from datasets_build.utils.errors import NotFoundError
from datasets_build.utils.log import logger
lazy from datasets_build.builders.user_table import is_table, read_table
lazy from datasets_build.hub.restore import restore_dataset
lazy from datasets_build.tables.classes import parse_templates

PUBLISHED_REFERENCE = re.compile(r"\w[\w.-]*/[\w.-]+@[^@]+")

Columns = Mapping[str, str] | str | None
Templates = Sequence[str] | None


def load_split(
    benchmark: str | Path,
    split: str = "test",
    data_dir: str | Path = Path(),
    columns: Columns = None,
    templates: Templates = None,
) -> Split:
    """Load `split` of `benchmark`: a name in `data_dir`, a directory, a table or a Hub dataset.

    A missing built-in dataset is built. `columns` maps canonical column names to a table's, and `templates` are
    classification prompts. Both are ignored where they do not apply, so that one command can run several benchmarks.
    """
    resolved = _resolve_benchmark(benchmark, Path(data_dir).expanduser(), columns, templates, split)
    if isinstance(resolved, Path):
        return _apply_templates(read_split(resolved, split), templates)
    if split not in resolved:
        raise NotFoundError(f"{benchmark} has no split {split!r}. It has: {', '.join(resolved)}.")
    return resolved[split]


def load_splits(
    benchmark: str | Path, data_dir: str | Path = Path(), columns: Columns = None, templates: Templates = None
) -> Mapping[str, Split]:
    """Load every split of `benchmark`, by name. The parameters are those of `load_split`."""
    resolved = _resolve_benchmark(benchmark, Path(data_dir).expanduser(), columns, templates)
    if isinstance(resolved, Path):
        return {
            name: _apply_templates(read_split(resolved, name), templates) for name in read_manifest(resolved).splits
        }
    return resolved


def find_dataset_directory(name: str | Path, data_dir: Path) -> Path | None:
    """Return the dataset directory `data_dir/name` or `name`, if any. A path such as `./name` is tried first."""
    candidates = (data_dir / name, Path(name)) if str(name) == Path(name).name else (Path(name), data_dir / name)
    return next(filter(is_dataset, candidates), None)


def _resolve_benchmark(
    benchmark: str | Path, data_dir: Path, columns: Columns, templates: Templates, split: str | None = None
) -> Path | Mapping[str, Split]:
    """Return the directory of `benchmark`, built or restored if necessary, or the splits of a table, read in memory."""
    name = str(benchmark)
    if directory := find_dataset_directory(benchmark, data_dir):
        return directory
    if name in BUILDERS:
        logger.info(f"{name} is not built in {data_dir.resolve()}: building it.")
        return build_dataset(name, data_dir, overwrite=False)
    if name == SVO_PROBES_LOCALIZED:
        raise NotFoundError(
            f"{name} is not built in {data_dir.resolve()}. Run: conceptbench build svo-probes --localized"
        )
    if PUBLISHED_REFERENCE.fullmatch(name) and not Path(name).exists():
        return restore_dataset(name, data_dir)
    if is_table(name):
        return read_table(name, columns=columns, templates=templates, split=split).get_splits()
    names = dict.fromkeys([*BUILDERS, *(directory.name for directory in list_built_datasets(data_dir))])
    raise NotFoundError(
        f"There is no benchmark {name!r}. Choose from: {', '.join(names)}; or give a directory, a table, ORG/NAME on "
        "the Hub, or ORG/NAME@VERSION."
    )


def _apply_templates(split: Split, templates: Templates) -> Split:
    """Return a classification `split` with `templates` as its prompts, which changes its fingerprint."""
    if not templates or split.info.shape is not TaskType.CLASSIFY:
        return split
    return replace(split, info=split.info.model_copy(update={"templates": parse_templates(templates)}))
