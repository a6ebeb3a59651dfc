"""COCO retrieval on val2017, the images of SugarCrepe. `coco` is the Karpathy test split, which has other images."""

from dataclasses import replace
from pathlib import Path

from datasets_build.builders import coco
from datasets_build.builders.listed import illustrated
from datasets_build.schema import Draft

ROWS_DIGEST = "054a4a86153135fb09796c22d2cfaca515ce346da9dc26676b451479f4f0dc64"
INFO = coco.INFO.model_copy(
    update={
        "name": "coco-val2017",
        "version": "1.0.0",
        "description": "COCO retrieval in both directions, on all of val2017. This is not the Karpathy test split.",
    }
)


def build(source: Path | None, work: Path) -> Draft:
    """Build `coco-val2017` from the files in `source`, or download them into `work`."""
    table = coco.read_val2017_table(source, work)
    row_count = coco.FULL_ROW_COUNTS["val2017"]
    return illustrated(replace(table, info=INFO, full_row_count=row_count, expected_digest=ROWS_DIGEST))
