"""The registry of built-in datasets. Each has a builder with `INFO` and `build(source, work) -> Draft`.

`source` is the user's directory of upstream files, or None to download them. `work` is a directory for downloads and
rendered images. It is kept after a failed build, so that the next build resumes, and deleted after a successful one.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, Protocol, cast

lazy from filelock import FileLock

from datasets_build.utils.errors import InvalidArgumentError, NotFoundError
lazy from datasets_build.schema import Draft
lazy from datasets_build.schema.manifest import DatasetInfo
lazy from datasets_build.storage.reader import is_dataset
lazy from datasets_build.storage.writer import write_dataset

# Many Visual Genome images are also in COCO, so a dataset drawn from either may contain images of the other.
VISUAL_GENOME_COLLECTIONS = ("visual-genome", "coco")
COCO_COLLECTIONS = ("coco", "visual-genome")
VG_ANNOTATIONS = "visual-genome-relationships"
COCO_CAPTIONS = "coco-captions"


class Builder(Protocol):
    """The module or object that builds one dataset."""

    @property
    def INFO(self) -> DatasetInfo:
        """The metadata of the official dataset."""

    def build(self, source: Path | None, work: Path) -> Draft:
        """Build the rows from the upstream files in `source`, or download those into `work` if it is None."""


class BuiltInDataset(NamedTuple):
    """A registry entry: the properties that every build of a dataset has. The defaults describe a user's dataset."""

    module: str = ""
    summary: str = ""
    collections: tuple[str, ...] = ()  # the collections that may contain its images, the primary one first
    # The annotations that its rows were made from. Datasets with the same first element share test annotations.
    annotations: tuple[str, ...] = ()
    splits: tuple[str, ...] = ("test",)
    disjoint_from: tuple[str, ...] = ()  # benchmarks that share no image with its train and validation splits
    is_mirrored: bool = False  # whether rows with the same candidates balance each other and are sampled together
    split_group: str = ""  # datasets of one group assign each image to the same split, and share its annotations
    identifier_column: str = ""  # holds `COLLECTION:ID`, if the images come from several collections
    requires_source: bool = False  # whether it has no download, so that a build needs `--source`
    caveat: str = ""  # what a reader of its scores must know; shown with its leaderboard table


class Breakdown(NamedTuple):
    """A grouping of a dataset's test rows that needs only their ids, so that it applies to stored results."""

    column: str
    title: str
    description: str
    labels: tuple[str, ...]
    get_label: Callable[[str], str]


_ALL_SPLITS = ("train", "validation", "test")
# (collections, annotations)
_VG_CONCEPT = (VISUAL_GENOME_COLLECTIONS, ("vg-concept", VG_ANNOTATIONS))
_BLA_VOICES = (VISUAL_GENOME_COLLECTIONS, ("bla-active-passive", VG_ANNOTATIONS))
_BLA_CLAUSES = (VISUAL_GENOME_COLLECTIONS, ("bla-coordination", VG_ANNOTATIONS))
_ARO_RELATION = (VISUAL_GENOME_COLLECTIONS, ("aro-relation", VG_ANNOTATIONS))
_ARO_ATTRIBUTION = (VISUAL_GENOME_COLLECTIONS, ("aro-attribution", VG_ANNOTATIONS))
_COCO = (COCO_COLLECTIONS, (COCO_CAPTIONS,))
_VAL2017_DATASETS = ("sugarcrepe", "sugarcrepe-pp", "coco-val2017", "coco-240", "sugarcrepe-124", "sugarcrepe-pp-123")
_RESERVED_VG_DATASETS = ("vg-concept", "vg-concept-clean", "aro-relation-151", "aro-attribution-62")
_WORD_ORDER_CAVEAT = "No row exchanges subject and object, so a score says little about word order."
_ROLE_PROBE = BuiltInDataset(
    "roles",
    collections=("flickr8k", *COCO_COLLECTIONS),
    annotations=("role-annotations",),
    splits=_ALL_SPLITS,
    disjoint_from=("bla-roles", *_RESERVED_VG_DATASETS, *_VAL2017_DATASETS),
    is_mirrored=True,
    split_group="roles",
    identifier_column="photograph",
    caveat="The annotations are model-labelled, and no person has checked them. The row weights cancel the "
    "participants' size and position, but not their age. A score says nothing about roles if the entry is at chance "
    "on the control dataset.",
)
_ROLE_CONTROL = _ROLE_PROBE._replace(
    caveat="This is a control dataset. Its captions have no action, so it tests only whether an entry can tell which "
    "participant a phrase refers to. The annotations are model-labelled, and no person has checked them."
)
BUILT_IN = {
    "vg-concept": BuiltInDataset(
        "vg_concept",
        "Visual Genome Concept: choose the image, with subject, verb and object negatives",
        *_VG_CONCEPT,
        caveat=_WORD_ORDER_CAVEAT,
    ),
    "vg-concept-clean": BuiltInDataset(
        "vg_concept_clean", "The rows of vg-concept that model labels confirm", *_VG_CONCEPT, caveat=_WORD_ORDER_CAVEAT
    ),
    "roles-position": _ROLE_PROBE._replace(
        summary="Who does it to whom: the left or the right one, with mirror images"
    ),
    "roles-focus": _ROLE_PROBE._replace(summary="Who does it to whom: the sharp or the blurred one, each in turn"),
    "roles-position-control": _ROLE_CONTROL._replace(summary="roles-position without the action: who is on the left"),
    "roles-focus-control": _ROLE_CONTROL._replace(summary="roles-focus without the action: who is in focus"),
    "bla-roles": BuiltInDataset(
        "bla.roles",
        "BLA's mirrored sentences: who does it to whom. A blind model gets 50",
        *_BLA_VOICES,
        splits=_ALL_SPLITS,
        disjoint_from=_RESERVED_VG_DATASETS,
        is_mirrored=True,
        caveat="This dataset has a size shortcut: the watcher is usually the smaller person in the image, so a high "
        "score does not show that an entry understands roles. roles-position and roles-focus cancel that shortcut.",
    ),
    "bla-active-passive": BuiltInDataset(
        "bla.active_passive", "BLA: two true and two false sentences, in two voices", *_BLA_VOICES
    ),
    "bla-coordination": BuiltInDataset(
        "bla.coordination", "BLA: two true and two false sentences with 'and'", *_BLA_CLAUSES
    ),
    "bla-relative-clause": BuiltInDataset(
        "bla.relative_clause", "BLA: two true and two false sentences with 'who'", *_BLA_CLAUSES
    ),
    "aro-relation": BuiltInDataset(
        "aro.relation", "ARO: choose the caption, with a relation's two arguments swapped", *_ARO_RELATION
    ),
    "aro-attribution": BuiltInDataset(
        "aro.attribution", "ARO: choose the caption, with two attributes swapped", *_ARO_ATTRIBUTION
    ),
    "aro-order": BuiltInDataset("aro.order", "ARO: distinguish a COCO caption from its shuffled words", *_COCO),
    "sugarcrepe": BuiltInDataset("sugarcrepe", "SugarCrepe: choose the caption, seven types", *_COCO),
    "sugarcrepe-pp": BuiltInDataset(
        "sugarcrepe_pp", "SugarCrepe++: two true captions must both beat a false one", *_COCO
    ),
    "valse": BuiltInDataset(
        "valse",
        "VALSE: choose the caption, eleven types",
        (*COCO_COLLECTIONS, "swig", "visdial"),
        ("valse", COCO_CAPTIONS),
    ),
    "whatsup": BuiltInDataset("whatsup", "What'sUp: choose among four prepositions", ("whatsup",), ("whatsup",)),
    "svo-probes": BuiltInDataset(
        "svo_probes",
        "SVO-Probes, filtered to answerable rows with usable images: choose the image",
        ("svo-probes",),
        ("svo-probes",),
    ),
    "lava": BuiltInDataset(
        "lava",
        "LAVA: match two readings of one sentence with two stills",
        ("lava",),
        splits=_ALL_SPLITS,
        requires_source=True,
    ),
    "coco": BuiltInDataset("coco", "COCO: retrieval in both directions, on the Karpathy test split", *_COCO),
    "coco-val2017": BuiltInDataset(
        "coco_val2017",
        "COCO: retrieval in both directions, on val2017",
        *_COCO,
        caveat="Most published COCO figures are for the Karpathy test split, which has other images, so they are not "
        "comparable with these.",
    ),
    "vg-mined": BuiltInDataset(
        "vg_mined",
        "Rows like vg-concept's, mined from Visual Genome, with training pairs",
        VISUAL_GENOME_COLLECTIONS,
        ("vg-mined", VG_ANNOTATIONS),
        splits=_ALL_SPLITS,
    ),
    "coco-240": BuiltInDataset("subsets", "A fixed subset: 240 images of COCO's val2017", *_COCO),
    "sugarcrepe-124": BuiltInDataset("subsets", "A fixed subset: 124 images of sugarcrepe", *_COCO),
    "sugarcrepe-pp-123": BuiltInDataset("subsets", "A fixed subset: 123 images of sugarcrepe-pp", *_COCO),
    "aro-relation-151": BuiltInDataset("subsets", "A fixed subset: 151 images of aro-relation", *_ARO_RELATION),
    "aro-attribution-62": BuiltInDataset("subsets", "A fixed subset: 62 images of aro-attribution", *_ARO_ATTRIBUTION),
    "scenes": BuiltInDataset(
        "scenes",
        "Synthetic: drawn scenes with subject, verb, object and swap negatives",
        splits=_ALL_SPLITS,
        is_mirrored=True,
    ),
    "scenes-ambiguous": BuiltInDataset(
        "scenes.ambiguous", "Synthetic: drawn pairs for the two readings of one sentence", splits=_ALL_SPLITS
    ),
}
BUILDERS = {name: built_in.summary for name, built_in in BUILT_IN.items()}
NAMED_SUBSETS = tuple(name for name, built_in in BUILT_IN.items() if built_in.module == "subsets")
SVO_PROBES_LOCALIZED = "svo-probes-localized"
RESERVED_NAMES = (*BUILDERS, SVO_PROBES_LOCALIZED)
ROLE_DATASETS = tuple(name for name, built_in in BUILT_IN.items() if built_in.module == "roles")
CORE_SUITE = ("vg-concept", "vg-concept-clean", *ROLE_DATASETS, "bla-active-passive", "bla-roles")


def get_built_in(name: str) -> BuiltInDataset:
    """Return the registry entry of the dataset `name`, or the defaults if it is not built in."""
    return BUILT_IN.get("svo-probes" if name == SVO_PROBES_LOCALIZED else name, BuiltInDataset())


def get_image_collections(name: str) -> tuple[str, ...]:
    """Return the image collections of the dataset `name`, the primary one first, or none if it is not built in."""
    return get_built_in(name).collections


def get_breakdown(name: str) -> Breakdown | None:
    """Return the `BREAKDOWN` of the builder of the dataset `name`, if it has one."""
    return getattr(load_builder(name), "BREAKDOWN", None) if name in BUILT_IN else None


def load_builder(name: str) -> Builder:
    """Import and return the builder of the built-in dataset `name`."""
    if name not in BUILT_IN:
        raise InvalidArgumentError(f"Unknown builder {name!r}. Choose from: {', '.join(BUILDERS)}.")
    module = import_module(f"{__name__}.{BUILT_IN[name].module}")
    return cast(Builder, module.BUILDER_BY_NAME[name] if hasattr(module, "BUILDER_BY_NAME") else module)


def build_draft(name: str, source: Path | None, work_dir: Path) -> Draft:
    """Run the builder of the dataset `name` on `source` and return its rows, without writing the dataset."""
    builder = load_builder(name)
    if source and not source.exists():
        raise NotFoundError(f"{source} does not exist. Set --source to the directory of the upstream files.")
    work_dir.mkdir(parents=True, exist_ok=True)
    return builder.build(source, work_dir)


def build_dataset(name: str, data_dir: Path | str, source: Path | str | None = None, *, overwrite: bool = True) -> Path:
    """Build the dataset `name` from `source` into `data_dir/name`, and return that directory.

    If `overwrite` is false, an existing build is left unchanged.
    """
    data_dir = Path(data_dir)
    source = Path(source) if source else None
    dataset_dir = data_dir / name
    if source and source.resolve().is_relative_to(dataset_dir.resolve()):
        raise InvalidArgumentError(
            f"The build would replace {dataset_dir}, which contains --source. Choose another --data."
        )
    with lock_work_directory(data_dir / f".{name}.partial") as work_dir:
        if not overwrite and is_dataset(dataset_dir):
            return dataset_dir
        return write_dataset(build_draft(name, source, work_dir), data_dir)


@contextmanager
def lock_work_directory(work_dir: Path) -> Iterator[Path]:
    """Yield `work_dir` under an inter-process lock. Delete it on success; keep it on failure, so a retry can resume."""
    lock_path = work_dir.with_suffix(".lock")
    with FileLock(lock_path):
        try:
            yield work_dir
            shutil.rmtree(work_dir, ignore_errors=True)
        finally:
            with suppress(OSError):
                work_dir.rmdir()  # only if it is empty
            # Unlinking releases the lock in effect, so it must come last, and before the real release:
            # filelock then retries if the file that it has locked has no link.
            with suppress(OSError):
                lock_path.unlink()
