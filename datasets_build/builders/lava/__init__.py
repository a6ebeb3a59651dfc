"""LAVA: two readings of one ambiguous sentence, and a still (a video frame) of each."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter

from datasets_build.builders.lava.splits import assign_splits
from datasets_build.builders.lava.structures import parse_logical_form, read_trees, select_tree
from datasets_build.builders.upstream import (
    describe_source,
    find_table,
    index_files,
    mark_subset_or_modified,
    read_json,
)
from datasets_build.schema import Caption, Draft, Row
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import DatasetInfo, DroppedRow, TaskType
from datasets_build.storage.columns import IMAGE_SUFFIXES
from datasets_build.utils.errors import InvalidArgumentError, InvalidFileError, NotFoundError, format_error_list
from datasets_build.utils.hashing import hash_json
from datasets_build.utils.log import logger

TABLE = "lava.json"
TREE_TABLE = "sentencetoparse.org"
DRAFT_DIGEST = "95c7f550"  # of the pairs in the authors' 2015 draft, with its tree table
SENTENCE_IDS_BY_CLASS = {
    "pp": (*range(1, 33), *range(133, 159)),
    "vp": range(33, 93),
    "conjunction": range(93, 133),
    "logical-form": range(161, 197),
    "anaphora": range(197, 233),
    "ellipsis": range(233, 251),
}
CLASS_BY_SENTENCE_ID = {sentence_id: name for name, ids in SENTENCE_IDS_BY_CLASS.items() for sentence_id in ids}
INFO = DatasetInfo(
    name="lava",
    version="1.0.0",
    shape=TaskType.MATCH,
    description="LAVA: two readings of one ambiguous sentence, each with its semantic graph, and a still of each.",
    licence="None is stated. Do not republish the sentences or stills.",
    citation="Berzak, Barbu, Harari, Katz and Ullman 2015, Do You See What I Mean? Visual Resolution of Linguistic "
    "Ambiguities. JSON by Corinn Herrick.",
    republish="ids",
)

type VariantKey = tuple[int, ...]  # (sentence id, variant id)
type VariantReference = Annotated[str, Field(pattern=r"^\d+, ?\d+$")]


class Variant(BaseModel):
    """A record of `lava.json`: one recording of one reading."""

    sentence_id: int = Field(alias="sentenceID")
    variant_id: int = Field(alias="variantID")
    text: str
    logical_form: str | None = Field(None, alias="logicalForm")
    syntactic_tree: str | None = None
    contrasts: list[VariantReference] = Field([], alias="contrastVariants")
    equivalents: list[VariantReference] = Field([], alias="equivalentVariants")
    image_name: str | None = Field(None, alias="visualFilename")
    image_disambiguates: bool | None = None


@dataclass(frozen=True)
class ReadingPair:
    """A row whose images are unresolved names. `DRAFT_DIGEST` depends on the order of the fields."""

    id: str
    type: str
    sentence_id: int
    captions: tuple[Caption, Caption]
    image_names: tuple[str, str]
    image_disambiguates: bool


def build(source: Path | None, work: Path) -> Draft:
    """Build `lava` from the annotations and images in `source`, which is required. `work` is unused."""
    if source is None:
        raise InvalidArgumentError(
            "LAVA has no download URL. Obtain it from https://web.mit.edu/lavacorpus/, and pass the directory that "
            f"contains {TABLE} and images/: conceptbench build lava --source DIR"
        )
    table_path = find_table(source, TABLE)
    tree_path = index_files(table_path.parent, ["."]).get(TREE_TABLE)
    pairs, dropped = read_pairs(table_path, tree_path)
    if treeless_count := sum(not all(caption.tree for caption in pair.captions) for pair in pairs):
        logger.warning(f"{treeless_count} of {len(pairs)} pairs have no syntax tree in {TABLE} or {TREE_TABLE}.")

    # Splits are assigned from all annotations, so they do not change when images are missing. Mirrored recordings
    # share a sentence, and so stay in one split.
    group_keys = {pair.id: {*pair.image_names, *(caption.text.lower() for caption in pair.captions)} for pair in pairs}
    split_by_pair_id = assign_splits({pair.id: pair.type for pair in pairs}, group_keys)
    files = index_files(table_path.parent, ["images"]).values()
    image_paths = {path.stem.lower(): path for path in files if path.suffix.lower() in IMAGE_SUFFIXES}
    get_image = cache(ImageRef.from_file)
    rows = []
    for pair in pairs:
        if not all(name in image_paths for name in pair.image_names):
            dropped.append(DroppedRow(id=pair.id, reason="a still is not in the source"))
            continue
        extra = {
            "sentence_id": pair.sentence_id,
            "image_disambiguates": pair.image_disambiguates,
            "trees_differ": pair.captions[0].tree != pair.captions[1].tree,
        }
        images = tuple(get_image(image_paths[name]) for name in pair.image_names)
        rows.append(Row(pair.id, pair.captions, images, pair.type, split_by_pair_id[pair.id], extra))
    if not pairs:
        raise InvalidFileError(f"{table_path} has no pair of readings with a logicalForm and a visualFilename each.")
    if not rows:
        raise NotFoundError(f"No pair has both images. Put them in {table_path.parent}/images/<visualFilename>.png.")

    info = mark_subset_or_modified(INFO, len(rows), len(pairs))
    digest = hash_json([astuple(pair) for pair in pairs])[:8]
    if digest != DRAFT_DIGEST:
        info = info.model_copy(update={"version": f"{INFO.version}+{digest}"})
        logger.warning(f"{table_path} is not the 2015 draft with its {TREE_TABLE}, so the version is {info.version}.")
    sources = [describe_source(path) for path in (table_path, tree_path) if path]
    return Draft(info, rows, dropped, sources, Counter(split_by_pair_id.values()))


def read_pairs(table_path: Path, tree_path: Path | None) -> tuple[list[ReadingPair], list[DroppedRow]]:
    """Read each pair of contrasting variants in `table_path` once, with syntax trees from `tree_path` if given."""
    variants = _read_variants(table_path)
    captions = _make_captions(table_path, variants, read_trees(tree_path) if tree_path else {})
    contrasts = {
        tuple(sorted([key, _parse_reference(reference)]))
        for key, variant in variants.items()
        for reference in variant.contrasts
    }
    pairs, dropped = [], []
    for first_key, second_key in sorted(contrasts):
        pair_id = "-".join(".".join(map(str, key)) for key in (first_key, second_key))
        if first_key not in variants or second_key not in variants:
            dropped.append(DroppedRow(id=pair_id, reason="the contrast names a variant that does not exist"))
            continue
        if first_key not in captions or second_key not in captions:
            dropped.append(DroppedRow(id=pair_id, reason="a reading has no logical form"))
            continue
        first = _find_variant_with_image(variants[first_key], variants)
        second = _find_variant_with_image(variants[second_key], variants)
        if not first.image_name or not second.image_name or first.image_name == second.image_name:
            dropped.append(DroppedRow(id=pair_id, reason="the readings do not have a still each"))
            continue
        flags = [variant.image_disambiguates for variant in (variants[first_key], variants[second_key], first, second)]
        image_names = first.image_name.lower().removesuffix(".png"), second.image_name.lower().removesuffix(".png")
        readings = captions[first_key], captions[second_key]
        sentence_id = first_key[0]
        row_type = CLASS_BY_SENTENCE_ID[sentence_id]
        pairs.append(ReadingPair(pair_id, row_type, sentence_id, readings, image_names, False not in flags))
    return pairs, dropped


def _parse_reference(reference: str) -> VariantKey:
    """Parse a `reference` of the form `SENTENCE_ID,VARIANT_ID`."""
    return tuple(map(int, reference.split(",")))


def _read_variants(path: Path) -> dict[VariantKey, Variant]:
    """Read the records of the `lava.json` at `path`, by key. Raise if a key occurs twice."""
    records = read_json(path, TypeAdapter(list[Variant]))
    keys = [(record.sentence_id, record.variant_id) for record in records]
    if duplicates := [f"sentence {key[0]}, variant {key[1]}" for key, count in Counter(keys).items() if count > 1]:
        raise InvalidFileError(format_error_list(f"{path} has duplicate records. Download it again:", duplicates))
    return dict(zip(keys, records, strict=True))


def _make_captions(
    table_path: Path, variants: Mapping[VariantKey, Variant], trees: Mapping[tuple[int, int | None], str]
) -> dict[VariantKey, Caption]:
    """Return the caption of each of `variants`, with its graph and its tree from `trees` or from the record.

    A variant without a logical form takes that of its first equivalent with one. If there is none, it is omitted.
    """
    captions, errors = {}, []
    for key, variant in variants.items():
        logical_forms = (candidate.logical_form for candidate in _iter_equivalents(variant, variants))
        if not (logical_form := next(filter(None, logical_forms), None)):
            continue
        variant_tree = trees.get((variant.sentence_id, variant.variant_id))
        sentence_tree = trees.get((variant.sentence_id, None))
        tree = select_tree(variant.text, variant_tree, sentence_tree, variant.syntactic_tree)
        try:
            if variant.sentence_id not in CLASS_BY_SENTENCE_ID:
                raise ValueError("the sentence id is in none of the six classes")
            captions[key] = Caption(variant.text, tree=tree, graph=parse_logical_form(logical_form))
        except ValueError as error:
            errors.append(f"sentence {variant.sentence_id}, variant {variant.variant_id}: {error}")
    if errors:
        heading = f"{table_path} has invalid records. Fix them, or download it again:"
        raise InvalidFileError(format_error_list(heading, errors))
    if inherited_count := sum(not variants[key].logical_form for key in captions):
        logger.warning(
            f"{inherited_count} records of {table_path} have no logicalForm, and take that of an equivalent variant, "
            "whose sentence may use other words."
        )
    return captions


def _iter_equivalents(variant: Variant, variants: Mapping[VariantKey, Variant]) -> Iterator[Variant]:
    """Yield `variant`, and then each of its equivalents that is in `variants`."""
    yield variant
    yield from (variants[key] for key in map(_parse_reference, variant.equivalents) if key in variants)


def _find_variant_with_image(variant: Variant, variants: Mapping[VariantKey, Variant]) -> Variant:
    """Return the first of `variant` and its equivalents in `variants` that names an image, or else `variant`."""
    return next((candidate for candidate in _iter_equivalents(variant, variants) if candidate.image_name), variant)
