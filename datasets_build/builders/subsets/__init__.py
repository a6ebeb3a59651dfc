"""Fixed subsets of the large datasets, which run in minutes. Each is defined by a packaged list of row ids."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from datasets_build.builders import coco, sugarcrepe, sugarcrepe_pp
from datasets_build.builders.aro import attribution, relation
from datasets_build.builders.listed import Table, illustrated
from datasets_build.builders.upstream import mark_subset_or_modified, read_packaged_lines
from datasets_build.schema import Draft
from datasets_build.schema.manifest import DatasetInfo
from datasets_build.utils.errors import NotFoundError, format_error_list


class SubsetBuilder:
    """Builds the rows that `<name>.txt` lists by id. The first line of that file is their fingerprint."""

    def __init__(self, name: str, parent: DatasetInfo, read_table: Callable[[Path | None, Path], Table]) -> None:
        description = (
            f"A fixed subset of {parent.name}: listed rows on {name.rpartition('-')[2]} photographs. It is not a "
            f"random sample, so its figures do not stand for the whole set's. {parent.description}"
        )
        update = {"name": name, "version": "1.0.0", "description": description, "subset": True}
        self.INFO = parent.model_copy(update=update)
        self._read_table = read_table

    def build(self, source: Path | None, work: Path) -> Draft:
        """Build the subset from `source`, or download into `work`. Raise if a listed row or its image is missing."""
        name = self.INFO.name
        expected_fingerprint, *listed_ids = read_packaged_lines(__file__, f"{name}.txt")
        row_ids = set(listed_ids)
        full_table = self._read_table(source, work)
        rows = [row for row in full_table.rows if row.id in row_ids]
        if missing := sorted(row_ids - {row.id for row in rows}):
            raise NotFoundError(format_error_list(f"{name} needs these rows. Use the complete tables:", missing))
        image_names = sorted({row.image for row in rows})
        paths = full_table.resolve_images(image_names)
        if missing := [image_name for image_name in image_names if image_name not in paths]:
            raise NotFoundError(format_error_list(f"{name} needs these images. Add them, or omit --source:", missing))
        draft = illustrated(Table(self.INFO, rows, lambda _: paths, full_table.sources, len(row_ids)))
        is_official = draft.get_splits()["test"].fingerprint == expected_fingerprint
        modifications = [] if is_official else ["a caption or an image differs from the pinned one"]
        return replace(draft, info=mark_subset_or_modified(self.INFO, len(draft.rows), len(row_ids), modifications))


BUILDER_BY_NAME = {
    builder.INFO.name: builder
    for builder in (
        SubsetBuilder("coco-240", coco.INFO, coco.read_val2017_table),
        SubsetBuilder("sugarcrepe-124", sugarcrepe.INFO, sugarcrepe.read_table),
        SubsetBuilder("sugarcrepe-pp-123", sugarcrepe_pp.INFO, sugarcrepe_pp.read_table),
        SubsetBuilder("aro-relation-151", relation.INFO, relation.read_table),
        SubsetBuilder("aro-attribution-62", attribution.INFO, attribution.read_table),
    )
}
