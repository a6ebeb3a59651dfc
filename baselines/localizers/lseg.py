"""Converts LSeg's `{pos,neg}_<row>.npy` label maps to a mask directory."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option
lazy import numpy as np
lazy from numpy.typing import NDArray
lazy from PIL import Image

from datasets_build.utils.console import create_app, run_app, show_progress
from datasets_build.utils.errors import (
    InvalidArgumentError,
    InvalidFileError,
    NotFoundError,
    UnsupportedError,
    format_error_list,
)
from datasets_build.utils.log import logger
lazy from baselines.localizers.masks import OBJECT_BIT, SUBJECT_BIT, mask_path
lazy from datasets_build.resolve import load_split

app = create_app()


@app.command()
def convert_label_maps(
    source: Annotated[Path, Argument(help="Maps of 0 subject, 1 verb, 2 object, 3 other.")],
    out: Annotated[Path, Option(help="The directory for --set localizer=masks:DIR.")],
    benchmark: Annotated[str, Option()] = "vg-concept",
    data: Annotated[Path, Option()] = Path(),
    offset: Annotated[
        int, Option(help="A file's number minus its row's id: -1 if files count from 0, ids from 1.")
    ] = 0,
) -> None:
    """Convert LSeg's label maps to masks for RelationCLIP."""
    split = load_split(benchmark, data_dir=data)
    has_numbered_triplets = all(row.id.isdecimal() and row.captions[0].triplet for row in split.rows)
    if split.info.shape != "choose-image" or not has_numbered_triplets:
        raise UnsupportedError(f"{benchmark} must be a choose-image dataset with numeric row ids and triplets.")
    map_paths = {
        (image, row.captions[0].triplet): source / f"{role}_{int(row.id) + offset}.npy"
        for row in split.rows
        for role, image in zip(("pos", "neg"), row.images, strict=True)
    }
    if (source / "pos_0.npy").exists() and min(int(row.id) for row in split.rows) > 0 and offset == 0:
        raise InvalidArgumentError(
            f"The files in {source} count from 0 and the row ids do not. Give --offset, such as -1."
        )
    if missing_paths := [str(path) for path in map_paths.values() if not path.is_file()]:
        heading = "These label maps are missing. Check the directory and --offset:"
        raise NotFoundError(format_error_list(heading, missing_paths))
    with show_progress("masks", len(map_paths)) as advance:
        for (image, triplet), map_path in map_paths.items():
            mask = _read_as_mask(map_path)
            assert triplet
            output_path = mask_path(out, image.open(), triplet)
            output_path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(mask).save(output_path)
            advance(1)
    logger.info(f"Wrote {len(map_paths):,} masks. Use them with --set localizer=masks:{out}")


def _read_as_mask(path: Path) -> NDArray[np.uint8]:
    """Read the LSeg label map `path`, and convert its subject and object labels to a mask's bits."""
    try:
        labels = np.load(path).squeeze()
    except (ValueError, EOFError) as error:
        raise InvalidFileError(f"{path} is not a NumPy array. Save it again.") from error
    if labels.ndim != 2 or not np.isin(labels, range(4)).all():
        raise InvalidFileError(f"{path} is not one map of the labels 0 to 3. Save LSeg's argmax.")
    return np.asarray(SUBJECT_BIT * (labels == 0) + OBJECT_BIT * (labels == 2), np.uint8)


if __name__ == "__main__":
    run_app(app)
