"""The options and the log output that several subcommands share."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from datasets_build.builders import SVO_PROBES_LOCALIZED
from datasets_build.utils.log import logger
lazy from datasets_build.schema.manifest import DroppedRow
lazy from datasets_build.storage.reader import read_manifest

DataOption = Annotated[Path, typer.Option("--data", metavar="DIR", help="The directory that holds the built datasets.")]
SourceOption = Annotated[Path | None, typer.Option(metavar="DIR", help="Upstream files that are already on disk.")]
LocalizedOption = Annotated[
    bool,
    typer.Option(
        "--localized",
        help=f"Also write {SVO_PROBES_LOCALIZED}: the rows whose subject and object a localizer finds in the positive "
        "image, as in the RelationCLIP paper.",
    ),
]


def log_summary(directory: Path) -> None:
    """Log the version, fingerprint, row counts and drop reasons of the dataset in `directory`."""
    manifest = read_manifest(directory)
    sizes = ", ".join(f"{name} {split.rows:,}" for name, split in manifest.splits.items())
    logger.info(
        f"{directory}: version {manifest.info.version}, fingerprint {manifest.fingerprint[:12]}. Rows: {sizes}."
    )
    log_drop_reasons(manifest.dropped)


def log_drop_reasons(dropped: Sequence[DroppedRow]) -> None:
    """Log the most frequent reasons of the `dropped` rows, with their counts."""
    for reason, count in Counter(row.reason for row in dropped).most_common(20):
        logger.info(f"  dropped {count:,}: {reason}")
