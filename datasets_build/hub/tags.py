"""Chooses the tag of a release, so that only the official build of a built-in dataset gets the plain version."""

from datasets_build.builders import NAMED_SUBSETS, RESERVED_NAMES
from datasets_build.builders.svo_probes import count_throttled_rows
from datasets_build.schema.manifest import Manifest
from datasets_build.utils.errors import ConceptBenchError


class UnofficialBuildError(ConceptBenchError):
    """A build of a built-in dataset is incomplete, or differs from the pinned files."""


def find_deviations(manifest: Manifest) -> list[str]:
    """Return how the build with `manifest` differs from the official dataset. A user's dataset has no deviations."""
    info = manifest.info
    if info.name not in RESERVED_NAMES:
        return []
    deviations = _find_gaps(manifest)
    if "+" in info.version:
        deviations.append(f"its version is {info.version}, because its files differ from the pinned ones")
    return deviations


def get_tag(manifest: Manifest, allow_unofficial: bool) -> str:
    """Return the tag of the build with `manifest`. Raise if it has deviations, unless `allow_unofficial` is set."""
    info = manifest.info
    deviations = find_deviations(manifest)
    tag = info.version
    if deviations and _find_gaps(manifest):
        tag += ".subset" if "+" in tag else "+subset"
    if deviations and not allow_unofficial:
        raise UnofficialBuildError(
            f"This build is not the official {info.name}: {'; '.join(deviations)}. Nothing was uploaded. "
            f"Build it again from all upstream files, or add --unofficial to publish it as {tag}."
        )
    return tag


def _find_gaps(manifest: Manifest) -> list[str]:
    """Return the reasons why the build with `manifest` has fewer rows than another build could have."""
    gaps = []
    if manifest.info.subset and manifest.info.name not in NAMED_SUBSETS:
        gaps.append(f"it is a subset of {sum(split.rows for split in manifest.splits.values()):,} rows")
    if throttled_count := count_throttled_rows(manifest.dropped):
        gaps.append(f"it lacks {throttled_count:,} rows whose image host throttled the download")
    return gaps
