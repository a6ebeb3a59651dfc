"""The subcommands that build and audit a dataset."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from datasets_build.builders import BUILDERS, SVO_PROBES_LOCALIZED, build_dataset
from datasets_build.commands.common import DataOption, LocalizedOption, SourceOption, log_drop_reasons, log_summary
from datasets_build.utils.console import create_app
from datasets_build.utils.errors import InvalidArgumentError, InvalidFileError
from datasets_build.utils.log import logger
lazy from datasets_build.audit import run_audit
lazy from datasets_build.builders.roles.user_photographs import build_user_probes
lazy from datasets_build.builders.svo_probes import build_localized
lazy from datasets_build.builders.user_table import read_table
lazy from datasets_build.localized import write_localized_dataset
lazy from datasets_build.resolve import load_splits
lazy from datasets_build.schema import Draft
lazy from datasets_build.storage.geotags import strip_locations
lazy from datasets_build.storage.reader import is_dataset
lazy from datasets_build.storage.staging import check_replaceable
lazy from datasets_build.storage.writer import write_dataset

app = create_app()

ColumnsOption = Annotated[
    str, typer.Option(metavar="OURS=YOURS,...", help="A table's names for the columns: sentence=text,...")
]
TemplatesOption = Annotated[
    list[str] | None,
    typer.Option("--template", metavar="TEXT|FILE", help='A prompt for classification: "a photo of a {}." Repeatable.'),
]
VersionOption = Annotated[str | None, typer.Option(help="The version to record, and to publish under.")]
LicenceOption = Annotated[str, typer.Option("--licence", "--license", help="The terms of use, such as CC-BY-4.0.")]
ShowOnSiteOption = Annotated[
    bool, typer.Option("--show-on-site", help="Let a leaderboard site copy the captions and images.")
]


def _add_builder_command(name: str) -> None:
    """Register the subcommand that builds the built-in dataset `name`."""

    @app.command(name, help=BUILDERS[name], short_help=BUILDERS[name])
    def build_built_in(source: SourceOption = None, data_dir: DataOption = Path()) -> None:
        """Build the dataset in `data_dir`, from the upstream files in `source` if given."""
        log_summary(build_dataset(name, data_dir, source))


for _name in BUILDERS:
    if _name != "svo-probes":
        _add_builder_command(_name)


@app.command("svo-probes", help=BUILDERS["svo-probes"])
def build_svo_probes(
    source: SourceOption = None,
    data_dir: DataOption = Path(),
    localized: LocalizedOption = False,
    keep: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            exists=True,
            dir_okay=False,
            help=f"Write {SVO_PROBES_LOCALIZED} from these row ids, one per line, instead of running the localizer.",
        ),
    ] = None,
) -> None:
    """Build `svo-probes` if necessary, and its localized subset if `localized` is set or `keep` lists its row ids."""
    if localized and keep:
        raise InvalidArgumentError(f"--localized and --keep both select the rows of {SVO_PROBES_LOCALIZED}. Give one.")
    directory = data_dir / "svo-probes"
    if source or not (localized or keep) or not is_dataset(directory):
        log_summary(build_dataset(directory.name, data_dir, source))
    if localized:
        log_summary(write_localized_dataset(directory, data_dir))
    if keep:
        log_summary(write_dataset(build_localized(directory, keep), data_dir))


@app.command("table", short_help="Build a dataset from your data.")
def build_table(
    source: Annotated[
        str, typer.Argument(help="A table, WebDataset shards, class directories, or ORG/NAME on the Hub.")
    ],
    name: Annotated[str, typer.Option(help="The name of the dataset and of its directory.")],
    columns: ColumnsOption = "",
    templates: TemplatesOption = None,
    version: VersionOption = None,
    licence: LicenceOption = "unknown",
    show_on_site: ShowOnSiteOption = False,
    strip_location: Annotated[
        bool, typer.Option("--strip-location", help="Store images that hold location data as PNG without metadata.")
    ] = False,
    data_dir: DataOption = Path(),
) -> None:
    """Build a dataset from a table, from class directories or from a dataset on the Hub."""
    draft = _apply_options(read_table(source, name, columns, templates), version, licence, show_on_site)
    with TemporaryDirectory() as image_directory:
        if strip_location:
            draft = strip_locations(draft, Path(image_directory))
        log_summary(write_dataset(draft, data_dir))


@app.command("roles", short_help="Build the role probes from your annotated photographs.")
def build_roles(
    annotations: Annotated[Path, typer.Argument(help="JSON Lines with image, verb, agent and patient.")],
    name: Annotated[str, typer.Option(help="The prefix of the datasets' names: NAME-position, NAME-focus, ...")],
    version: VersionOption = None,
    licence: LicenceOption = "unknown",
    show_on_site: ShowOnSiteOption = False,
    data_dir: DataOption = Path(),
) -> None:
    """Build the position and focus probes, and their controls, from your annotated photographs."""
    with TemporaryDirectory() as image_directory:
        drafts = build_user_probes(annotations, name, Path(image_directory))
        for draft in drafts:
            check_replaceable(data_dir / draft.info.name)
        for draft in drafts:
            if draft.rows:
                log_summary(write_dataset(_apply_options(draft, version, licence, show_on_site), data_dir))
            else:
                stale_note = " Its earlier build is unchanged." if is_dataset(data_dir / draft.info.name) else ""
                logger.warning(f"{draft.info.name} is not built: every photograph is dropped.{stale_note}")
                log_drop_reasons(draft.dropped)
    if not any(draft.rows for draft in drafts):
        raise InvalidFileError(f"No photograph of {annotations} is usable. Check the boxes.")


@app.command("audit")
def audit_dataset(
    name: str,
    data_dir: DataOption = Path(),
    columns: ColumnsOption = "",
    templates: TemplatesOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every finding as JSON.")] = False,
) -> None:
    """Report duplicates, contradictions, overlap between splits and shortcuts in a dataset."""
    audit = run_audit(load_splits(name, data_dir, columns, templates))
    print(audit.model_dump_json() if as_json else audit.format_report())


def _apply_options(draft: Draft, version: str | None, licence: str, show_on_site: bool) -> Draft:
    """Return a user's `draft` with `licence`, `show_on_site` and, if given, `version` in its metadata."""
    fields = {"version": version or draft.info.version, "licence": licence, "show_on_site": show_on_site}
    return replace(draft, info=draft.info.model_copy(update=fields))
