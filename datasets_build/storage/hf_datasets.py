"""Decodes the images of a Hugging Face `Dataset` to the pixels that an adapter receives."""

import json
from io import BytesIO
from pathlib import Path
from typing import Any

import datasets

from datasets_build.schema.decoding import decode_image, open_image
from datasets_build.schema.transforms import Transform
from datasets_build.storage.columns import get_box_column, get_transform_column


def decode_images(dataset: Any) -> Any:
    """Return `dataset` (a `Dataset` or `DatasetDict`) with images rotated, in RGB, transformed and cropped.

    The `_pixel_transform` and `_box` columns are removed, so a second call changes nothing.
    """
    if isinstance(dataset, datasets.DatasetDict):
        return datasets.DatasetDict({name: decode_images(split) for name, split in dataset.items()})
    columns = [column for column, feature in dataset.features.items() if isinstance(feature, datasets.Image)]
    parameter_columns = {column: (get_transform_column(column), get_box_column(column)) for column in columns}
    applied_columns = [name for names in parameter_columns.values() for name in names if name in dataset.features]
    features = dataset.remove_columns(applied_columns).features
    for column in columns:
        dataset = dataset.cast_column(column, datasets.Image(decode=False))

    def decode_record(record: dict[str, Any]) -> dict[str, Any]:
        """Return the converted image cells of `record`."""
        return {
            column: _convert_cell(record[column], *map(record.get, parameter_columns[column])) for column in columns
        }

    return dataset.map(decode_record, remove_columns=applied_columns, features=features, writer_batch_size=100)


def _convert_cell(cell: dict[str, Any] | None, transform: str | None, box: str | None) -> dict[str, Any] | None:
    """Return the image `cell` after `transform` and `box` as PNG, or unchanged if `datasets` gives the same pixels."""
    if cell is None:
        return None
    path = Path(cell["path"] or "")
    with open_image(path, cell["bytes"]) as file:
        if not (transform or box) and file.mode == "RGB" and not (file.has_transparency_data or file.getexif()):
            return cell
    image = decode_image(path, cell["bytes"])
    if transform:
        image = Transform.model_validate_json(transform).apply(image)
    buffer = BytesIO()
    (image.crop(json.loads(box)) if box else image).save(buffer, "PNG", compress_level=1)
    return {"path": None, "bytes": buffer.getvalue()}
