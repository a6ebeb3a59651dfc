"""`python -m baselines.localized`: the RelationCLIP paper's filter, as a list of row ids for a builder's --keep."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Option
lazy from PIL.Image import Image

from datasets_build.utils.console import create_app, run_app
from datasets_build.utils.errors import InvalidArgumentError
from datasets_build.utils.log import logger
lazy from baselines.language import get_triplets
lazy from baselines.localizers import create_localizer, hash_images
lazy from benchmarks.execution.disk_cache import get_default_cache_directory
lazy from benchmarks.execution.runtime import Runtime
lazy from datasets_build.resolve import load_split
lazy from datasets_build.schema import Caption

app = create_app()


class LocalizationScorer:
    """Scores a pair 1 if the localizer detects its subject and its object. The engine batches and caches it."""

    reads = ("text", "triplet")

    def __init__(self, localizer: str, threshold: float | None) -> None:
        self._spec = localizer
        self._threshold = threshold

    def setup(self, runtime: Runtime) -> None:
        """Create the localizer for `runtime`."""
        self._runtime = runtime
        self._localizer = create_localizer(self._spec, runtime, self._threshold)

    def get_cache_fields(self) -> list[object]:
        """Return the localizer's spec, threshold and cache fields."""
        return [self._spec, self._threshold, self._localizer.get_cache_fields()]

    def score_pairs(self, images: Sequence[Image], captions: Sequence[Caption]) -> list[bool]:
        """Return whether both entities of `captions[i]` are detected in `images[i]`."""
        detections = self._localizer.locate(hash_images(images, self._runtime), get_triplets(captions))
        return [all(entities) for entities in detections]


@app.command()
def list_localized_rows(
    out: Annotated[Path, Option(help="The file to write, one row id a line.")],
    benchmark: str = "svo-probes",
    split: str = "test",
    localizer: str = "dense",
    threshold: float | None = None,
    data: Path = Path(),
    cache: Path | None = None,
    device: str | None = None,
) -> None:
    """List the rows in whose positive image the localizer detects both the subject and the object."""
    rows = load_split(benchmark, split, data).rows
    runtime = Runtime(cache or get_default_cache_directory(), device)
    positives = [(row.captions[0], row.images[0]) for row in rows]
    scores = runtime.create_scorer(LocalizationScorer(localizer, threshold)).score_pairs(positives)[0]
    kept_ids = [row.id for row, score in zip(rows, scores, strict=True) if score]
    if not kept_ids:
        raise InvalidArgumentError("The localizer detected both entities in no row. Lower --threshold.")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text("".join(f"{row_id}\n" for row_id in kept_ids), encoding="utf-8")
    logger.info(f"Kept {len(kept_ids):,} of {len(rows):,} rows in {out}.")


if __name__ == "__main__":
    run_app(app)
