"""Reads ARO's two Visual Genome tables, in which each row's image is a crop."""

from pathlib import Path

from datasets_build.builders import aro
from datasets_build.builders.aro import sources
from datasets_build.builders.listed import (
    AnnotationRow,
    Table,
    deduplicate_row_ids,
    make_local_resolver,
    make_mapping_resolver,
)
from datasets_build.schema.manifest import DatasetInfo
from datasets_build.utils.hashing import hash_json

IMAGE_SUBDIRECTORIES = ("images", "aro/images", "data/images", "VG_100K", "VG_100K_2", ".")
FULL_ROW_COUNTS = {sources.RELATION_TABLE: 23_937, sources.ATTRIBUTION_TABLE: 28_748}
LICENCE = "Table: MIT. Photographs: Visual Genome, CC BY 4.0."
CITATION = f"{aro.CITATION} Photographs: Krishna et al. 2017, Visual Genome."


def read_table(info: DatasetInfo, file_name: str, source: Path | None, work_dir: Path) -> Table:
    """Read the ARO table `file_name` from `source` as the dataset `info`, or download it and its images."""
    if source:
        records, source_files = sources.read_records(file_name, source, work_dir)
        resolver = make_local_resolver(source, IMAGE_SUBDIRECTORIES)
    else:  # the images cannot be downloaded singly, so even a subset needs all of them
        records, table_files = sources.download_records(file_name, work_dir)
        image_names = sorted({record.image_path for record in records})
        paths, image_files = sources.download_images(file_name, image_names, work_dir)
        source_files = list(dict.fromkeys([*table_files, *image_files]))
        resolver = make_mapping_resolver(paths)
    rows = deduplicate_row_ids([_convert_record(record) for record in records])
    return Table(info, rows, resolver, source_files, FULL_ROW_COUNTS[file_name])


def _convert_record(record: sources.UpstreamRecord) -> AnnotationRow:
    """Convert `record` to a row. Upstream has no ids, so the id is a content hash, which is stable in any subset."""
    captions = record.true_caption, record.false_caption
    box = record.bbox_x, record.bbox_y, record.bbox_x + record.bbox_w, record.bbox_y + record.bbox_h
    row_type = record.relation_name or "_".join(record.attributes) or None
    row_id = f"{record.image_id}-{hash_json(captions, box)[:8]}"
    return AnnotationRow(row_id, captions, record.image_path, row_type, {"image_id": record.image_id}, box=box)
