"""Reads a dataset of the Hugging Face Hub, or a directory in one of its layouts, through the `datasets` library."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

lazy import datasets
lazy from huggingface_hub import HfApi, constants

from datasets_build.schema import SPLIT_NAMES
from datasets_build.storage.reader import MANIFEST_FILE
from datasets_build.tables.cells import Value, convert_value
from datasets_build.tables.readers import (
    BATCH_SIZE,
    HeaderNotFoundError,
    IsHeader,
    Sheet,
    normalize_column_name,
    read_arrow,
)
from datasets_build.utils.errors import ConceptBenchError, InvalidArgumentError, NotFoundError

HUB_REFERENCE = re.compile(
    r"(?:hf:)?(?P<repo>\w[\w.-]*/(?P<name>\w[\w.-]*))(?::(?P<config>[^@]+))?(?:@(?P<revision>.+))?"
)
ZIP_MEMBER_URL = re.compile(r"zip://(.+)::(.+)")
SAVE_TO_DISK_FILES = ("dataset_dict.json", "state.json")  # what `save_to_disk` writes
DATA_FILES = ("*.parquet", "metadata.csv", "metadata.jsonl")


class DatasetLoadError(ConceptBenchError):
    """The `datasets` library could not load the requested dataset or revision."""


def is_datasets_directory(directory: Path) -> bool:
    """Return whether `directory` or a subdirectory has files in a layout of the `datasets` library."""
    return any(
        any(directory.glob(prefix + name)) for prefix in ("", "*/") for name in (*SAVE_TO_DISK_FILES, *DATA_FILES)
    )


def read_hf_dataset(source: str, is_header: IsHeader, split: str | None = None) -> dict[str, Sheet]:
    """Return a sheet for each split of `source`, or for `split` alone, in which case no other is downloaded."""
    sheets = {}
    for name, dataset in _load_splits(source, is_header, split):
        batches = dataset.with_format("arrow").iter(BATCH_SIZE)
        sheets[name] = read_arrow(f"{source} ({name})", dataset.features.arrow_schema, batches, is_header)
        _extract_zip_members(sheets[name])
    return sheets


def _extract_zip_members(sheet: Sheet) -> None:
    """Replace each `zip://MEMBER::FILE` cell of `sheet`, which `datasets` leaves unextracted, with that image."""
    with ExitStack() as stack:
        open_archive = cache(lambda file: stack.enter_context(ZipFile(file)))

        def extract_images(cell: Value) -> Value:
            """Return `cell` with each zip member URL replaced by the extracted file."""
            if isinstance(cell, list):
                return list(map(extract_images, cell))
            if isinstance(cell, str) and (match := ZIP_MEMBER_URL.fullmatch(cell)):
                with suppress(OSError, KeyError, BadZipFile):  # the row is then rejected, like one with a URL
                    return convert_value(open_archive(match[2]).read(match[1]))
            return cell

        for _, cells in sheet.records:
            cells.update({column: extract_images(cell) for column, cell in cells.items()})


def _load_splits(source: str, is_header: IsHeader, split: str | None) -> Iterator[tuple[str, Any]]:
    """Yield the canonical name and the `Dataset` of each split of `source`, or of `split` alone."""
    try:
        if any((Path(source) / name).is_file() for name in SAVE_TO_DISK_FILES):
            saved = datasets.load_from_disk(source)
            saved = saved if isinstance(saved, dict) else {"test": saved}
            yield from (
                (canonical, saved[original])
                for canonical, original in _select_splits(source, list(saved), split).items()
            )
            return
        arguments = _get_load_arguments(source)
        builder = datasets.load_dataset_builder(**arguments)
        columns = list(builder.info.features or ())
        if columns and not is_header(list(map(normalize_column_name, columns))):  # known before any download
            raise HeaderNotFoundError(source, [columns])
        files = builder.config.data_files or {}  # empty offline, where the cached copy is used
        if not files and not builder.hash.startswith(arguments.get("revision") or ""):
            raise DatasetLoadError(
                f"The Hub cannot be reached, and the cached copy may be another revision than {source}."
            )
        for canonical, original in _select_splits(source, list(files or builder.info.splits), split).items():
            selection = {"data_files": {original: list(files[original])}} if split and len(files) > 1 else {}
            yield (
                canonical,
                datasets.load_dataset(**arguments, **selection, split=original, verification_mode="no_checks"),
            )
    except ConceptBenchError:
        raise
    except Exception as error:  # `datasets` propagates the errors of all its dependencies
        cause = str(error.__cause__ or error).strip()[:600]
        raise DatasetLoadError(
            f"{source} could not be loaded: {cause}\nFor a file or directory, check the path. For ORG/NAME on the Hub, "
            "check the name, the connection and, if it is gated, `hf auth login`. "
            "To work offline, first keep a copy: conceptbench build table ORG/NAME --name NAME"
        ) from error


def _get_load_arguments(source: str) -> dict[str, Any]:
    """Return the arguments of `load_dataset` that locate `source`."""
    if Path(source).is_dir() or not (match := HUB_REFERENCE.fullmatch(source)):
        return {"path": str(Path(source).resolve())}
    should_check = not (source.startswith("hf:") or constants.HF_HUB_OFFLINE)
    if should_check and HfApi().file_exists(
        match["repo"], MANIFEST_FILE, repo_type="dataset", revision=match["revision"]
    ):
        raise InvalidArgumentError(
            f"{match['repo']} seems to be published by ConceptBench: run it as {match['repo']}@VERSION. "
            f"To read it as a plain table, write hf:{source}."
        )
    return {"path": match["repo"], "name": match["config"], "revision": match["revision"]}


def _select_splits(source: str, names: list[str], split: str | None) -> dict[str, str]:
    """Return the original name of each split to read, by canonical name."""
    names = list(map(str, names))
    originals = {}
    for name in names:
        canonical = SPLIT_NAMES.get(name, name)
        originals[name if canonical in names else canonical] = name
    if len(originals) == 1:  # its `split` column, if it has one, may hold others
        return originals
    if split and split not in originals:
        raise NotFoundError(f"{source} has no split {split!r}. It has: {', '.join(originals)}. Choose with --split.")
    return {split: originals[split]} if split else originals
