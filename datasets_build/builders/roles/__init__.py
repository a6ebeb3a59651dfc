"""The built-in role probes: `roles-position`, `roles-focus` and their controls, from model-labelled annotations."""

from dataclasses import dataclass
from pathlib import Path

from datasets_build.builders import coco_images
from datasets_build.builders.roles.annotations import CollectionAnnotation, read_annotations
from datasets_build.builders.roles.probes import PROBES, Photograph, Probe
from datasets_build.builders.roles.sources import download_photographs, find_photographs
from datasets_build.builders.upstream import describe_source, mark_subset_or_modified
from datasets_build.schema import Cell, Draft
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import DatasetInfo

VERSION = "1.0.0"
ANNOTATIONS_PATH = Path(__file__).with_name("annotations.jsonl")
CACHE_DIRECTORY_NAME = ".role-photographs"  # in the data directory; the four probes share it
LICENCE = (
    "Annotations: MIT. Visual Genome's photographs: CC BY 4.0. COCO's and Flickr8k's photographs keep their Flickr "
    "terms, and are not republished."
)
CITATION = (
    f"Photographs: Krishna et al. 2017, Visual Genome; {coco_images.CITATION.removesuffix('.')}; Hodosh, Young and "
    "Hockenmaier 2013, Framing Image Description as a Ranking Task (Flickr8k)."
)


@dataclass(frozen=True)
class ProbeBuilder:
    """The builder of one built-in `probe`."""

    probe: Probe

    @property
    def INFO(self) -> DatasetInfo:
        """The metadata of the official dataset."""
        info = self.probe.create_info("roles", VERSION)
        description = f"{info.description} The annotations are model-labelled."
        fields = {"description": description, "licence": LICENCE, "citation": CITATION, "republish": "annotations"}
        return info.model_copy(update=fields)

    def build(self, source: Path | None, work: Path) -> Draft:
        """Build the probe from the photographs under `source`, or download them into a cache next to `work`."""
        annotations = read_annotations(ANNOTATIONS_PATH, CollectionAnnotation).values()
        included = [annotation for annotation in annotations if not self.probe.find_drop_reason(annotation)]
        if source:
            paths = find_photographs(included, source)
        else:  # those of every probe, so that Flickr8k's archive is downloaded once
            paths = download_photographs(annotations, work.parent / CACHE_DIRECTORY_NAME)
        photographs = []
        modifications = []
        for annotation in included:
            image = ImageRef.from_file(paths[annotation.identifier])
            if image.content_hash != annotation.sha256:
                modifications.append(f"{image.path} differs from the pinned hash")
            columns: dict[str, Cell] = {"collection": annotation.collection, "image_id": annotation.image_id}
            photographs.append(Photograph(annotation.identifier, annotation, image, columns))
        rows = self.probe.create_rows(photographs)
        dropped = self.probe.list_dropped({annotation.identifier: annotation for annotation in annotations})
        info = mark_subset_or_modified(self.INFO, len(rows), len(rows), modifications)
        return Draft(info, rows, dropped, [describe_source(ANNOTATIONS_PATH)])


BUILDER_BY_NAME = {builder.INFO.name: builder for builder in map(ProbeBuilder, PROBES)}
