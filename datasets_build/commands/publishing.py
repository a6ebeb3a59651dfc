"""The subcommands that publish datasets to the Hugging Face Hub, and restore them."""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

from datasets_build.builders import RESERVED_NAMES, SVO_PROBES_LOCALIZED
from datasets_build.commands.common import DataOption, LocalizedOption, SourceOption, log_summary
from datasets_build.utils.console import create_app
from datasets_build.utils.errors import ConceptBenchError, InvalidArgumentError, NotFoundError
from datasets_build.utils.log import logger
lazy from datasets_build.hub.publish import prepare_release
lazy from datasets_build.hub.restore import restore_dataset
lazy from datasets_build.hub.upload import upload_release
lazy from datasets_build.release import ReleaseConfig, release_datasets
lazy from datasets_build.resolve import find_dataset_directory

RELEASED_DATASETS = ("vg-concept", "svo-probes", "lava")
ORGANIZATION_NAME = re.compile(r"\w([\w.-]*\w)?", re.ASCII)

app = create_app()

UnofficialOption = Annotated[
    bool,
    typer.Option("--unofficial", help="Allow a subset or an edited build, under a tag such as 1.0.0+subset."),
]


class ReleaseError(ConceptBenchError):
    """At least one dataset of a release was not built or not published."""


@app.command(
    "release",
    short_help="Build and publish vg-concept, svo-probes and lava.",
    help="Build vg-concept, svo-probes and lava, and publish each to ORG/NAME as far as its licence allows, tagged "
    "with its version. The same command resumes.",
)
def release_project_datasets(
    organization: Annotated[
        str, typer.Option("--org", metavar="ORG", help="The user or organization on the Hugging Face Hub.")
    ],
    source: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=DIR", help="A dataset's upstream files on disk. lava needs them. Repeatable."),
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Release this dataset alone. Repeatable.")
    ] = None,
    localized: LocalizedOption = False,
    private: Annotated[bool, typer.Option("--private/--public", help="The visibility of a new repository.")] = False,
    unofficial: UnofficialOption = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Build and check, but do not contact the Hub.")] = False,
    data_dir: DataOption = Path(),
) -> None:
    """Release the datasets in `only`, or all, and print the outcome of each. Raise afterwards if one failed."""
    if not ORGANIZATION_NAME.fullmatch(organization):
        raise InvalidArgumentError(f"--org is {organization!r}; expected the name of a user or an organization.")
    if unknown_names := sorted(set(only or ()) - set(RELEASED_DATASETS)):
        raise InvalidArgumentError(f"--only is {unknown_names[0]!r}; expected one of {', '.join(RELEASED_DATASETS)}.")
    names = [name for name in RELEASED_DATASETS if not only or name in only]
    config = ReleaseConfig(organization, data_dir, _parse_sources(source or ()), private, unofficial, dry_run)
    outcomes = release_datasets([*names, SVO_PROBES_LOCALIZED] if localized else names, config)
    for outcome in outcomes:
        if outcome.is_failure:
            print(f"{outcome.name}: FAILED\n{textwrap.indent(outcome.message, '  ')}")
        else:
            print(f"{outcome.name}: {outcome.message}")
    if failed_names := [outcome.name for outcome in outcomes if outcome.is_failure]:
        raise ReleaseError(
            f"Not released: {', '.join(failed_names)}. Correct the cause and run the command again; it skips what is "
            f"published. To build from files on disk, add: --source {failed_names[0].removesuffix('-localized')}=DIR"
        )


@app.command("publish")
def publish_dataset(
    name: str,
    repo: Annotated[str, typer.Option(metavar="ORG/NAME", help="The dataset repository on the Hugging Face Hub.")],
    upload: Annotated[
        Literal["everything", "annotations", "ids"] | None,
        typer.Option(help="The scope of the upload. By default, all that may be republished."),
    ] = None,
    private: Annotated[
        bool | None,
        typer.Option("--private/--public", help="By default, your table is private and a built-in dataset public."),
    ] = None,
    unofficial: UnofficialOption = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the files, and send no request.")] = False,
    data_dir: DataOption = Path(),
) -> None:
    """Upload a built dataset, tagged with its version."""
    if repo.count("/") != 1 or "@" in repo:
        raise InvalidArgumentError(f"--repo {repo!r} must look like ORG/NAME.")
    if not (directory := find_dataset_directory(name, data_dir)):
        raise NotFoundError(f"{name} is not built in {data_dir.resolve()}. Build it first, or give --data.")
    release = prepare_release(directory, upload, unofficial)
    private = release.manifest.info.name not in RESERVED_NAMES if private is None else private
    logger.info(release.format_summary())
    logger.info(f"To: {repo}, " + ("private (--public shares it with everyone)" if private else "public if it is new"))
    if dry_run:
        print("\n".join(release.files))
        logger.info(f"Dry run: nothing was uploaded to {repo}.")
    else:
        outcome = "Published" if upload_release(release, repo, private) else "Already published"
        logger.info(f"{outcome}: --benchmark {repo}@{release.tag}")


@app.command("restore")
def restore_published_dataset(
    reference: Annotated[str, typer.Argument(metavar="ORG/NAME@VERSION")],
    source: SourceOption = None,
    data_dir: DataOption = Path(),
) -> None:
    """Download a published dataset, and verify its images."""
    log_summary(restore_dataset(reference, data_dir, source, overwrite=True))


def _parse_sources(values: Sequence[str]) -> dict[str, Path]:
    """Parse the `NAME=DIR` `values` of `--source` into paths by dataset name."""
    path_by_name = {}
    for value in values:
        name, _, path = value.partition("=")
        if name not in RELEASED_DATASETS or name in path_by_name or not path:
            raise InvalidArgumentError(
                f"--source is {value!r}; expected NAME=DIR, at most once for each of {', '.join(RELEASED_DATASETS)}."
            )
        path_by_name[name] = Path(path).expanduser()  # a shell does not expand `~` after `NAME=`
    return path_by_name
