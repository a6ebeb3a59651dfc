"""Builds and publishes the project's own datasets, each independently of the others."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import HfApi

from datasets_build.builders import SVO_PROBES_LOCALIZED, build_dataset, load_builder
from datasets_build.download.hub_client import call_hub
from datasets_build.hub.publish import prepare_release
from datasets_build.hub.tags import find_deviations
from datasets_build.hub.upload import check_same_release, fetch_published_manifest, upload_release
from datasets_build.localized import write_localized_dataset
from datasets_build.schema.manifest import Manifest
from datasets_build.storage.reader import is_dataset, read_manifest
from datasets_build.utils.errors import ConceptBenchError, OutputExistsError
from datasets_build.utils.log import logger


@dataclass(frozen=True)
class ReleaseConfig:
    """The options of a release. `sources` maps a dataset's name to its upstream files on disk."""

    organization: str
    data_dir: Path
    sources: Mapping[str, Path]
    private: bool
    allow_unofficial: bool
    dry_run: bool


@dataclass(frozen=True)
class ReleaseOutcome:
    """What happened to the dataset `name`. `message` describes its release or, if `is_failure`, its error."""

    name: str
    message: str
    is_failure: bool = False


def release_datasets(names: Sequence[str], config: ReleaseConfig) -> list[ReleaseOutcome]:
    """Build and publish each of `names` in order. The error of one dataset becomes its outcome."""
    if not config.dry_run:
        call_hub(config.organization, HfApi().whoami)  # rejects an invalid token before hours of downloads
    outcomes: list[ReleaseOutcome] = []
    for name in names:
        logger.info(f"Releasing {name}.")
        if any(outcome.is_failure and outcome.name == _get_builder_name(name) for outcome in outcomes):
            outcomes.append(ReleaseOutcome(name, f"It is built from {_get_builder_name(name)}, which failed.", True))
            continue
        try:
            outcomes.append(ReleaseOutcome(name, _release_dataset(name, config)))
        except Exception as error:
            is_user_error = isinstance(error, ConceptBenchError | OSError)
            logger.error(f"{name} failed.", exc_info=not is_user_error)
            outcomes.append(ReleaseOutcome(name, str(error) if is_user_error else repr(error), True))
    return outcomes


def _release_dataset(name: str, config: ReleaseConfig) -> str:
    """Build and publish the dataset `name`, unless its official version is published. Return a description."""
    repo = f"{config.organization}/{name}"
    builder_name = _get_builder_name(name)
    version = load_builder(builder_name).INFO.version
    # A published dataset is not built again: SVO-Probes would lose other links, and then differ from its tag.
    if not (config.dry_run or config.allow_unofficial) and (published := fetch_published_manifest(repo, version)):
        _check_published(name, f"{repo}@{version}", published, config)
        return f"already published: {_format_release(f'{repo}@{version}', published)}"
    source = config.sources.get(builder_name)
    directory = config.data_dir / builder_name
    if (source and name == builder_name) or not _read_reusable_manifest(builder_name, config):
        build_dataset(builder_name, config.data_dir, source)
    else:
        logger.info(f"Reusing {directory}.")
    if name == SVO_PROBES_LOCALIZED:
        directory = write_localized_dataset(directory, config.data_dir)
    release = prepare_release(directory, allow_unofficial=config.allow_unofficial)
    logger.info(release.format_summary())
    if config.dry_run:
        status = "dry run, not uploaded"
    else:
        status = "published" if upload_release(release, repo, config.private) else "already published"
    return f"{status}: {_format_release(f'{repo}@{release.tag}', release.manifest)}"


def _get_builder_name(name: str) -> str:
    """Return the name of the built-in dataset whose builder provides the rows of the dataset `name`."""
    return "svo-probes" if name == SVO_PROBES_LOCALIZED else name


def _read_reusable_manifest(name: str, config: ReleaseConfig) -> Manifest | None:
    """Return the manifest of the local build of `name`, if it has the current version and `config` may publish it."""
    if is_dataset(config.data_dir / name):
        with suppress(ConceptBenchError):
            manifest = read_manifest(config.data_dir / name)
            current_version = load_builder(_get_builder_name(name)).INFO.version
            is_current = (manifest.info.name, manifest.info.version.partition("+")[0]) == (name, current_version)
            if is_current and (config.allow_unofficial or not find_deviations(manifest)):
                return manifest
    return None


def _check_published(name: str, reference: str, published: Manifest, config: ReleaseConfig) -> None:
    """Raise unless the manifest `published` at `reference` is the official `name`, and matches any local build."""
    deviations = find_deviations(published) if published.info.name == name else [f"it is {published.info.name}"]
    if deviations:
        raise OutputExistsError(
            f"{reference} exists, and is not the official {name}: {'; '.join(deviations)}. Choose another --org."
        )
    if local_manifest := _read_reusable_manifest(name, config):
        check_same_release(reference, published, local_manifest)


def _format_release(reference: str, manifest: Manifest) -> str:
    """Return `reference` with the row counts, scope and fingerprint in `manifest`."""
    row_count = sum(split.rows for split in manifest.splits.values())
    full_row_count = sum(split.full_rows or split.rows for split in manifest.splits.values())
    return (
        f"{reference}, {row_count:,} of {full_row_count:,} rows, as {manifest.info.republish}, "
        f"fingerprint {manifest.fingerprint[:12]}"
    )
