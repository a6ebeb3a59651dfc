"""The file layout of a published dataset."""

from datasets_build.schema import Row
from datasets_build.schema.manifest import TaskType
from datasets_build.storage.columns import row_to_record
from datasets_build.utils.hashing import hash_json

ROWS_FILE = "rows.parquet"  # replaces metadata.parquet in a release without images
ARCHIVE_FILE = "data.zip"  # holds a split's metadata.parquet and images in a release with many images
ROW_HASH_COLUMN = "row_sha256"


def get_hash_column(image_column: str) -> str:
    """Return the column of `ROWS_FILE` that holds the content hash of `image_column`."""
    return f"{image_column}_sha256"


def hash_row(row: Row, task_type: TaskType) -> str:
    """Return the hash of the cells and images of `row`, which verifies a copy without publishing its text."""
    record = row_to_record(row, task_type, lambda image: image.digest)
    return hash_json({column: cell for column, cell in record.items() if cell is not None})
