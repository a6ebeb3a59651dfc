"""Pairs images whose triplets differ in one slot, using an inverted index on the other two slots."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from datasets_build.builders.vg_mined.vocabulary import (
    SCENERY,
    UBIQUITOUS,
    Noun,
    Relationship,
    are_exclusive,
    is_person,
    parse_noun,
)

SLOTS = ("subject", "verb", "object")
MAX_NEGATIVES = 5  # per triplet of an image, per slot
MAX_PAIRS = 10  # per image, per slot
MAX_CANDIDATES = 200  # examined per triplet, which keeps the running time linear in the number of relationships

type IndexKey = tuple[str | None, str | None, str | None]  # the concepts of a triplet, with None in one slot


class ContrastivePair(NamedTuple):
    """Two images, with one relationship each, which differ only in `slot`."""

    slot: str
    positive_id: int
    positive: Relationship
    negative_id: int
    negative: Relationship


def mine_pairs(relationships: Mapping[int, Sequence[Relationship]]) -> Iterator[ContrastivePair]:
    """Yield the contrastive pairs among the images of `relationships`, in the order of their positive images."""
    image_ids = list(relationships)
    index = _build_index(relationships)

    def iter_triplet_pairs(position: int, positive: Relationship, slot: str) -> Iterator[ContrastivePair]:
        """Yield the pairs of `positive`. The search starts after its `position`, to spread negatives evenly."""
        if not _can_be_absent(positive, slot):
            return
        candidates = index.get(_make_index_key(positive, slot), [])
        start = bisect_right(candidates, position, key=itemgetter(0))
        visited = {position}
        for offset in range(min(len(candidates), MAX_CANDIDATES)):
            negative_position, negative = candidates[(start + offset) % len(candidates)]
            if negative_position not in visited and _differs_in_slot(positive, negative, slot):
                visited.add(negative_position)
                negative_id = image_ids[negative_position]
                if not may_be_true(positive, relationships[negative_id], slot):
                    yield ContrastivePair(slot, image_ids[position], positive, negative_id, negative)

    def iter_image_pairs(position: int, slot: str) -> Iterator[ContrastivePair]:
        """Yield the pairs of the image at `position`, from the most specific form of each triplet that has any."""
        for relationship in filter(_is_in_vocabulary, relationships[image_ids[position]]):
            for form in [relationship] if slot == "subject" else _generalize_subject(relationship):
                if pairs := list(islice(iter_triplet_pairs(position, form, slot), MAX_NEGATIVES)):
                    yield from pairs
                    break

    for position in range(len(image_ids)):
        seen = set()
        for slot in SLOTS:
            for pair in islice(iter_image_pairs(position, slot), MAX_PAIRS):
                key = pair.positive, pair.negative_id
                if key not in seen:
                    seen.add(key)
                    yield pair


def _build_index(relationships: Mapping[int, Sequence[Relationship]]) -> dict[IndexKey, list[tuple[int, Relationship]]]:
    """Map each index key to the (image position, relationship) entries of `relationships` that match it, in order."""
    index = defaultdict(list)
    for position, image_relationships in enumerate(relationships.values()):
        for relationship in filter(_is_in_vocabulary, image_relationships):
            for form in _generalize_subject(relationship):
                entry = position, form
                for slot in SLOTS if form is relationship else SLOTS[1:]:
                    index[_make_index_key(form, slot)].append(entry)
    return index


def may_be_true(claim: Relationship, annotations: Sequence[Relationship], slot: str) -> bool:
    """Return whether an image's `annotations` fail to rule out `claim` in `slot`. They are sparse, so doubt is true."""
    if slot == "verb":
        return not all(
            are_exclusive(claim.predicate, annotation.predicate)
            for annotation in annotations
            if _may_corefer(annotation.subject, claim.subject) and _may_corefer(annotation.object, claim.object)
        )
    changed: Noun = getattr(claim, slot)
    fixed_slot = "object" if slot == "subject" else "subject"
    fixed: Noun = getattr(claim, fixed_slot)

    def may_support_claim(annotation: Relationship) -> bool:
        """Return whether `annotation` could make the claim true of its image."""
        if changed.overlaps(annotation.subject) or changed.overlaps(annotation.object):
            return True
        is_unknown = getattr(annotation, slot).concept is None
        return is_unknown and fixed.overlaps(getattr(annotation, fixed_slot)) and _may_share_verb(annotation, claim)

    return any(map(may_support_claim, annotations))


def _can_be_absent(claim: Relationship, slot: str) -> bool:
    """Return whether a missing annotation is evidence against `claim` in `slot`.

    It is not for ubiquitous nouns: any unannotated bystander makes "a man is wearing a shirt" true.
    """
    nouns = {"subject": (claim.subject, claim.object), "verb": (), "object": (claim.object,)}[slot]
    return all(noun.concept not in UBIQUITOUS for noun in nouns)


def _may_corefer(annotated: Noun, claimed: Noun) -> bool:
    """Return whether `annotated` is outside the vocabulary or may denote the same entity as `claimed`."""
    return annotated.concept is None or annotated.overlaps(claimed)


def _may_share_verb(first: Relationship, second: Relationship) -> bool:
    """Return whether the predicates of `first` and `second` share a word, or either is outside the vocabulary."""
    return not first.predicate or not second.predicate or not first.predicate.parts.isdisjoint(second.predicate.parts)


def _is_in_vocabulary(relationship: Relationship) -> bool:
    """Return whether the subject, predicate and object of `relationship` are all in the vocabulary."""
    return bool(relationship.subject.concept and relationship.predicate and relationship.object.concept)


def _generalize_subject(relationship: Relationship) -> list[Relationship]:
    """Return `relationship` and, if its subject is a kind of person, a copy with the subject "person" or "people"."""
    subject = relationship.subject
    if subject.concept == "person" or not is_person(subject):
        return [relationship]
    return [relationship, relationship._replace(subject=parse_noun("people" if subject.is_plural else "person"))]


def _make_index_key(relationship: Relationship, slot: str) -> IndexKey:
    """Return the concepts of `relationship`, with None in `slot`."""
    return (
        None if slot == "subject" else relationship.subject.concept,
        None if slot == "verb" or not relationship.predicate else relationship.predicate.concept,
        None if slot == "object" else relationship.object.concept,
    )


def _differs_in_slot(positive: Relationship, negative: Relationship, slot: str) -> bool:
    """Return whether the word of `negative` in `slot` is evidence against that of `positive`."""
    if slot == "verb":
        return are_exclusive(positive.predicate, negative.predicate)
    claimed: Noun = getattr(positive, slot)
    annotated: Noun = getattr(negative, slot)
    if claimed.concept in SCENERY:  # someone on a skateboard may also be on a street
        return annotated.concept in SCENERY and not claimed.overlaps(annotated)
    return annotated.concept not in UBIQUITOUS and not claimed.overlaps(annotated)  # a shirt does not exclude a hat
