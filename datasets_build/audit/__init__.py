"""Read-only quality checks of a dataset: duplicates, contradictions, overlap between splits and shortcuts."""

import math
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations, product
from typing import Annotated, NamedTuple

from pydantic import ConfigDict, Field

from datasets_build.audit.role_rules import RuleScore, score_role_rules
from datasets_build.audit.text_prior import TextPrior, estimate_text_prior
from datasets_build.schema import Caption, Row, Split, Triplet
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.lexicon import get_lemmas
from datasets_build.utils.record import Record

MAX_IDS_SHOWN = 8
Z_SCORE_THRESHOLD = 3  # rather than 2, because every type of every split is tested

type PairKey = tuple[Hashable, str]  # a caption key and an image digest


class LabelledPairs(NamedTuple):
    """The caption-image pairs that one row labels true, and those that it labels false."""

    true: frozenset[PairKey]
    false: frozenset[PairKey]


class Counts(Record):
    """The size of one split. `types` maps each row type to its row count."""

    model_config = ConfigDict(serialize_by_alias=True)

    rows: int
    sentences: int
    images: Annotated[int, Field(serialization_alias="pictures")]
    types: dict[str, int]


class Leak(Record):
    """The numbers of images and sentences that two splits share."""

    model_config = ConfigDict(serialize_by_alias=True)

    splits: tuple[str, str]
    images: Annotated[int, Field(serialization_alias="pictures")]
    sentences: int


class LengthCue(Record):
    """The numbers of rows whose true captions are shorter, or longer, in most comparisons with the false ones."""

    split: str
    type: str | None
    rows: int
    shorter: int
    longer: int

    @property
    def accuracy(self) -> float:
        """The accuracy of always choosing the shorter or always the longer caption, whichever is higher."""
        return 0.5 + abs(self.shorter - self.longer) / (2 * self.rows)  # a tie counts as half

    @property
    def is_significant(self) -> bool:
        """Whether the sign test of `shorter` against `longer` exceeds `Z_SCORE_THRESHOLD`."""
        return abs(self.shorter - self.longer) > Z_SCORE_THRESHOLD * math.sqrt(self.shorter + self.longer)


class Audit(Record):
    """The results of all checks. The lists of strings contain row ids."""

    counts: dict[str, Counts]
    repeats: list[str]
    contradictions: list[str]
    triplet_mismatches: list[str]
    leaks: list[Leak]
    length_cues: list[LengthCue]
    text_priors: list[TextPrior]
    role_rules: list[RuleScore]

    def format_findings(self) -> list[tuple[str, str]]:
        """Return (check, outcome) pairs. They quote no caption, because a card may be published without captions."""
        leaks = [
            f"{' and '.join(leak.splits)} share {leak.images:,} images and {leak.sentences:,} sentences"
            for leak in self.leaks
        ]
        cues = [
            f"{'fewer' if cue.shorter > cue.longer else 'more'} words wins {cue.accuracy:.1%} "
            f"of {cue.rows:,} {cue.split} rows" + (f" of type {cue.type}" if cue.type else "")
            for cue in self.length_cues
        ]
        priors = [
            f"a blind model orders {prior.accuracy:.1%} of the caption pairs of {prior.rows:,} {prior.split} rows "
            f"(99% interval {prior.low:.1%} to {prior.high:.1%})"
            for prior in self.text_priors
            if prior.is_significant
        ]
        rules = [
            f"{score.rule} gets {score.accuracy:.1%} on {score.split} ({score.unweighted_accuracy:.1%} unweighted)"
            for score in self.role_rules
        ]
        return [
            ("Repeated rows", _format_row_ids(self.repeats)),
            ("Contradictions", _format_row_ids(self.contradictions)),
            ("Rows whose sentence disagrees with its triplet", _format_row_ids(self.triplet_mismatches)),
            *(("Leaks between splits", leak) for leak in leaks or ["none"]),
            *(("Caption length predicts the answer", cue) for cue in cues or ["no"]),
            *(("The text predicts the answer", prior) for prior in priors or ["no evidence"]),
            *(("Shortcut", rule) for rule in rules),
        ]

    def format_report(self) -> str:
        """Return the split sizes and the findings as plain text, one per line."""
        sizes = [
            f"{name}: {counts.rows:,} rows, {counts.sentences:,} sentences, {counts.images:,} images"
            for name, counts in self.counts.items()
        ]
        return "\n".join([*sizes, *(f"{check}: {outcome}" for check, outcome in self.format_findings())])


def run_audit(splits: Mapping[str, Split]) -> Audit:
    """Run every check on `splits`, which maps split names to the splits of one dataset."""
    typed_rows = [(row, split.info.shape) for split in splits.values() for row in split.rows]
    caption_choices = [split for split in splits.values() if split.info.shape is TaskType.CHOOSE_CAPTION and split.rows]
    audit = Audit(
        counts={name: _count_contents(split) for name, split in splits.items()},
        repeats=[row_id for split in splits.values() for row_id in _find_duplicate_rows(split)],
        contradictions=_find_contradictions(typed_rows),
        triplet_mismatches=[row.id for row, _ in typed_rows if _has_triplet_mismatch(row)],
        leaks=_find_leaks(splits),
        length_cues=[cue for split in splits.values() for cue in _compute_length_cues(split) if cue.is_significant],
        text_priors=list(map(estimate_text_prior, caption_choices)),
        role_rules=[score for split in caption_choices for score in score_role_rules(split)],
    )
    _normalize_text.cache_clear()
    _contains_triplet.cache_clear()
    return audit


def _format_row_ids(row_ids: Sequence[str]) -> str:
    """Return the number of `row_ids`, followed by the first `MAX_IDS_SHOWN` of them."""
    ellipsis = ", ..." if len(row_ids) > MAX_IDS_SHOWN else ""
    return f"{len(row_ids):,} (ids {', '.join(row_ids[:MAX_IDS_SHOWN])}{ellipsis})" if row_ids else "0"


def _count_contents(split: Split) -> Counts:
    """Count the rows, distinct sentences, distinct images and rows per type of `split`."""
    return Counts(
        rows=len(split.rows),
        sentences=len({caption.text for row in split.rows for caption in row.captions}),
        images=len(split.images),
        types=dict(sorted(Counter(row.type for row in split.rows if row.type).items())),
    )


def _find_leaks(splits: Mapping[str, Split]) -> list[Leak]:
    """Return each pair of `splits` that shares an image file or a sentence. Class names are not sentences."""
    hashes = {name: {image.content_hash for image in split.images} for name, split in splits.items()}
    sentences: dict[str, set[str]] = defaultdict(set)
    for name, split in splits.items():
        if split.info.shape is not TaskType.CLASSIFY:
            sentences[name] = {_normalize_text(caption.text) for row in split.rows for caption in row.captions}
    leaks = (
        Leak(splits=(a, b), images=len(hashes[a] & hashes[b]), sentences=len(sentences[a] & sentences[b]))
        for a, b in combinations(splits, 2)
    )
    return [leak for leak in leaks if leak.images or leak.sentences]


@cache
def _normalize_text(text: str) -> str:
    """Return `text` case-folded and without punctuation."""
    return " ".join(re.findall(r"\w+", text.casefold()))


def _get_caption_key(caption: Caption, task_type: TaskType) -> Hashable:
    """Return the key by which captions are compared. For matching it includes the tree and graph."""
    text = _normalize_text(caption.text)
    return (text, caption.tree, caption.graph) if task_type is TaskType.MATCH else text


def _label_pairs(row: Row, task_type: TaskType) -> LabelledPairs:
    """Partition the caption-image pairs of `row` into true and false ones."""
    true_pairs: set[PairKey] = set()
    false_pairs: set[PairKey] = set()
    for (i, caption), (j, image) in product(enumerate(row.captions), enumerate(row.images)):
        is_true = i == j if task_type is TaskType.MATCH else max(i, j) < row.true_count
        (true_pairs if is_true else false_pairs).add((_get_caption_key(caption, task_type), image.digest))
    return LabelledPairs(frozenset(true_pairs), frozenset(false_pairs))


def _find_duplicate_rows(split: Split) -> Iterator[str]:
    """Yield the id of each row of `split` that has the same labelled pairs as an earlier row."""
    seen = set()
    for row in split.rows:
        pairs = _label_pairs(row, split.info.shape)
        if pairs in seen:
            yield row.id
        seen.add(pairs)


def _find_contradictions(typed_rows: Sequence[tuple[Row, TaskType]]) -> list[str]:
    """Return the ids of the rows that label a pair false that any row labels true.

    In classification, every row of an image that has more than one class is a contradiction.
    """
    true_pairs = {pair for row, task_type in typed_rows for pair in _label_pairs(row, task_type).true}
    class_counts = Counter(image_digest for _, image_digest in true_pairs)

    def is_contradicted(row: Row, task_type: TaskType) -> bool:
        """Return whether another row gives a pair or an image of `row` a different label."""
        if task_type is TaskType.CLASSIFY:
            return class_counts[row.images[0].digest] > 1
        return not true_pairs.isdisjoint(_label_pairs(row, task_type).false)

    return [row.id for row, task_type in typed_rows if is_contradicted(row, task_type)]


def _has_triplet_mismatch(row: Row) -> bool:
    """Return whether a caption of `row` lacks a word of its triplet."""
    return any(caption.triplet and not _contains_triplet(caption.text, caption.triplet) for caption in row.captions)


@cache
def _contains_triplet(text: str, triplet: Triplet) -> bool:
    """Return whether `text` contains the words of `triplet`, in any inflection. A verb's particles are ignored."""
    words = _normalize_text(text).split()
    nouns = _normalize_text(f"{triplet.subject} {triplet.object}").split()
    missing = {*nouns, *_normalize_text(triplet.verb).split()[:1]} - set(words)
    if not missing:
        return True
    forms = {lemma for word in words for lemma in get_lemmas(word)}
    # A triplet may concatenate two or three adjacent words, as in "teddybear".
    for start, word in enumerate(words):
        for end in (start + 2, start + 3):
            *middle, last = words[start + 1 : end] or [""]
            forms.update(head + "".join(middle) + tail for head in get_lemmas(word) for tail in get_lemmas(last))
    return all(not forms.isdisjoint(get_lemmas(word)) for word in missing)


def _compute_length_cues(split: Split) -> Iterator[LengthCue]:
    """Yield a `LengthCue` for each row type of `split`, if its task is to choose a caption."""
    if split.info.shape is not TaskType.CHOOSE_CAPTION:
        return
    margins_by_type: dict[str, list[int]] = defaultdict(list)
    for row in split.rows:
        lengths = [len(caption.text.split()) for caption in row.captions]
        true_lengths = lengths[: row.true_count]
        false_lengths = sorted(lengths[row.true_count :])
        false_longer_count = sum(row.false_count - bisect_right(false_lengths, length) for length in true_lengths)
        false_shorter_count = sum(bisect_left(false_lengths, length) for length in true_lengths)
        margins_by_type[row.type or ""].append(false_longer_count - false_shorter_count)
    for row_type, margins in sorted(margins_by_type.items()):
        yield LengthCue(
            split=split.name,
            type=row_type or None,
            rows=len(margins),
            shorter=sum(margin > 0 for margin in margins),
            longer=sum(margin < 0 for margin in margins),
        )
