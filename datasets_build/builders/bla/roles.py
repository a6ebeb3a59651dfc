"""`bla-roles`: BLA's active and passive sentences, balanced so that a blind model scores exactly 50%."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from datasets_build.builders import Breakdown, aro, vg_concept
from datasets_build.builders.bla import tables
from datasets_build.builders.bla.active_passive import TABLE
from datasets_build.builders.bla.tables import CaptionGroup
from datasets_build.builders.upstream import mark_subset_or_modified, read_packaged_lines
from datasets_build.schema import Caption, Cell, Draft, Row, Triplet
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import DatasetInfo, DroppedRow, TaskType
from datasets_build.utils.errors import InvalidFileError, NotFoundError, format_error_list
from datasets_build.utils.hashing import hash_json

FINGERPRINT = "c6c5f100b8b0631884d8d409df8f9245aad214dcc5ad5dbfd6fd637c4cca50fe"
LOOKING_VERBS = frozenset({"watch", "look at", "observe", "stare at", "gaze at"})
PASSIVE_PATTERN = re.compile(r"the (?P<object>.+?) (?:is|are) .+ by the (?P<subject>.+)")
SPLIT_BY_HASH = ("train", "train", "train", "validation")
INFO = DatasetInfo(
    name="bla-roles",
    version="1.0.0",
    shape=TaskType.CHOOSE_CAPTION,
    description="A photograph, a true sentence, and the same sentence with its subject and object exchanged, in the "
    "active and the passive voice. In the test split each sentence is true as often as it is false, so a model that "
    "does not look gets exactly 50. The train and validation splits are not balanced in that way.",
    licence=tables.LICENCE,
    citation=tables.CITATION,
    republish="everything",
)
OTHER_VERB_IMAGE_IDS = frozenset(read_packaged_lines(__file__, "other_verbs.txt"))
BREAKDOWN = Breakdown(
    column="verb_kind",
    title="kind of verb",
    description="Verbs of looking are watch, look at, observe, stare at and gaze at.",
    labels=("looking verbs", "other verbs"),
    get_label=lambda row_id: "other verbs" if row_id.partition("-")[0] in OTHER_VERB_IMAGE_IDS else "looking verbs",
)


def build(source: Path | None, work: Path) -> Draft:
    """Build `bla-roles` from BLA's active/passive table in `source`, or download it into `work`."""
    groups, sources = tables.read_caption_groups(TABLE, source, work)
    split_by_image_id, dropped = assign_splits(groups)
    file_names = [f"{image_id}.jpg" for image_id in split_by_image_id]
    paths = tables.make_resolver(source, work)(file_names)
    if missing := [name for name in file_names if name not in paths]:
        heading = "bla-roles is balanced only with every image. Put these in images/, or omit --source:"
        raise NotFoundError(format_error_list(heading, missing))
    rows: list[Row] = []
    for image_id, split in split_by_image_id.items():
        rows += _make_rows(image_id, groups[image_id], ImageRef.from_file(paths[f"{image_id}.jpg"]), split)
    fingerprint = hash_json({name: split.fingerprint for name, split in Draft(INFO, rows).get_splits().items()})
    modifications = [] if fingerprint == FINGERPRINT else ["the table or an image differs from the pinned one"]
    return Draft(mark_subset_or_modified(INFO, len(rows), len(rows), modifications), rows, dropped, sources)


def assign_splits(groups: Mapping[int, CaptionGroup]) -> tuple[dict[int, str], list[DroppedRow]]:
    """Assign each image id in `groups` to a split, or drop it. A hash of the id makes every choice deterministic.

    The test split gets equally many images of each sentence and of its reverse. Sentences whose reverse has no
    image go to train and validation.
    """
    hashes = {image_id: int(hash_json(INFO.name, image_id), 16) for image_id in groups}
    image_ids_by_sentence = defaultdict(list)
    for image_id in sorted(groups, key=hashes.__getitem__):
        image_ids_by_sentence[groups[image_id].true_1].append(image_id)
    reserved_ids = vg_concept.load_image_ids() | aro.load_image_ids()
    split_by_image_id, dropped = {}, []
    for image_id, group in sorted(groups.items()):
        reverse_count = len(image_ids_by_sentence.get(group.false_1, ()))
        if image_id in image_ids_by_sentence[group.true_1][:reverse_count]:
            split_by_image_id[image_id] = "test"
        elif reverse_count:
            dropped.append(DroppedRow(id=str(image_id), reason="the reverse sentence has fewer photographs"))
        elif image_id in reserved_ids:
            dropped.append(DroppedRow(id=str(image_id), reason="the photograph is in vg-concept or ARO"))
        else:
            split_by_image_id[image_id] = SPLIT_BY_HASH[hashes[image_id] % len(SPLIT_BY_HASH)]
    return split_by_image_id, dropped


def parse_triplet(group: CaptionGroup) -> Triplet:
    """Return the triplet of the true sentences of `group`, with the verb lemmatized: "looks at" gives "look at"."""
    match = PASSIVE_PATTERN.fullmatch(group.true_2)
    if not match or not group.predicate:
        raise InvalidFileError(
            f"{TABLE}: {group.true_2!r} is not a passive sentence with a predicate. Download it again."
        )
    verb, *particles = group.predicate.split()
    lemma = re.sub(r"(?<=ch|sh|ss)es$|s$", "", re.sub(r"ies$", "y", verb))
    return Triplet(match["subject"], " ".join([lemma, *particles]), match["object"])


def _make_rows(image_id: int, group: CaptionGroup, image: ImageRef, split: str) -> Iterator[Row]:
    """Yield the active-voice row and the passive-voice row of `image`, with the sentences of `group`."""
    triplet = parse_triplet(group)
    swapped = Triplet(triplet.object, triplet.verb, triplet.subject)
    verb_kind = "looking" if triplet.verb in LOOKING_VERBS else "other"
    extra: dict[str, Cell] = {"image_id": image_id, "verb_kind": verb_kind}
    texts_by_voice = {"active": (group.true_1, group.false_1), "passive": (group.true_2, group.false_2)}
    for voice, (true_text, false_text) in texts_by_voice.items():
        captions = Caption(true_text, triplet), Caption(false_text, swapped)
        yield Row(f"{image_id}-{voice}", captions, (image,), voice, split, extra)
