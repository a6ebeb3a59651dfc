"""Merges the two labellings into the role probes' annotations.jsonl, and prints their agreement.

    python -m scripts.annotation.merge PHOTOGRAPHS

PHOTOGRAPHS holds each photograph as COLLECTION/ID.jpg. The labels follow guidelines.md, and are model-labelled.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

from datasets_build.utils.hashing import hash_file, hash_json
from scripts.annotation.labels import (
    DIRECTORY,
    compare_labels,
    get_photograph_path,
    read_fields,
    read_labelling,
)

ANNOTATIONS_PATH = DIRECTORY.parents[1] / "datasets_build/builders/roles/annotations.jsonl"
FLICKR_FRACTION = 0.325  # of Flickr8k's photographs, which go to the train and validation splits
VALIDATION_PERIOD = 4
GENERIC_NOUNS = {"man": "adult", "woman": "adult", "boy": "child", "girl": "child", "baby": "child"}


def merge_nouns(first, second):
    """Return the most specific noun that both `first` and `second` imply."""
    if first == second:
        return first
    classes = {GENERIC_NOUNS.get(noun, noun).removeprefix("young ") for noun in (first, second)}
    return classes.pop() if len(classes) == 1 else "person"


def merge_labels(first, second):
    """Return the verb that the labels `first` and `second` jointly rank highest, and their mean participants."""
    shared_verbs = [verb for verb in first.verbs if verb in second.verbs]
    merged = {"verb": min(shared_verbs, key=lambda verb: first.verbs.index(verb) + second.verbs.index(verb))}
    for role in ("agent", "patient"):
        one, other = getattr(first, role), getattr(second, role)
        box = [min(1, round(edge_sum / 200, 3)) for edge_sum in (one.box + other.box).tolist()]
        merged[role] = {"noun": merge_nouns(one.noun, other.noun), "box": box}
    return merged


def assign_splits(keys, seen_keys):
    """Return the split of each of `keys`. None of `seen_keys`, which a released model was fitted on, is a test.

    Other benchmarks test on COCO and Visual Genome, so only Flickr8k fills up the train and validation splits.
    """
    development = [
        key
        for key in sorted(keys, key=hash_json)
        if key in seen_keys or (key.startswith("flickr8k:") and int(hash_json(key)[:2], 16) < 256 * FLICKR_FRACTION)
    ]
    splits = {key: "train" if index % VALIDATION_PERIOD else "validation" for index, key in enumerate(development)}
    return {key: splits.get(key, "test") for key in keys}


def main():
    """Write annotations.jsonl, and print the counts of each stage."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photographs", type=Path)
    photograph_directory = parser.parse_args().photographs
    first, second, third = (read_labelling(f"{name}.txt") for name in ("first", "second", "third"))
    print("First labelling:", Counter(label and ("sure" if label.is_sure else "unsure") for label in first.values()))
    print("Second labelling:", Counter(label and ("sure" if label.is_sure else "unsure") for label in second.values()))
    outcomes = {key: compare_labels(first[key], label) for key, label in second.items() if label and first[key]}
    print("Usable in both:", Counter(outcomes.values()))
    outcomes = {key: outcome for key, outcome in outcomes.items() if first[key].is_sure and second[key].is_sure}
    print("Sure in both:", Counter(outcomes.values()))

    excluded = read_fields("excluded.txt")
    agreed_keys = sorted(key for key, outcome in outcomes.items() if outcome == "agree")
    print("Excluded:", Counter(excluded[key][0] for key in agreed_keys if key in excluded))
    split_by_key = assign_splits([key for key in agreed_keys if key not in excluded], read_fields("seen.txt"))
    support = read_fields("support.txt")
    annotations = []
    for key, split in split_by_key.items():
        collection, image_id = key.split(":")
        annotation = {"collection": collection, "image_id": image_id, "split": split}
        annotation |= merge_labels(first[key], second[key])
        annotation["sha256"] = hash_file(get_photograph_path(photograph_directory, key))
        annotations.append(annotation | ({"support": int(support[key][0])} if key in support else {}))
    ANNOTATIONS_PATH.write_text("".join(f"{json.dumps(line)}\n" for line in annotations), encoding="utf-8")

    for split in ("train", "validation", "test"):
        lines = [line for line in annotations if line["split"] == split]
        print(f"{split}: {len(lines)}, supported by a caption: {sum('support' in line for line in lines)}")
        print(" ", Counter(line["collection"] for line in lines), Counter(line["verb"] for line in lines))
    print("Third labelling:", Counter(label and compare_labels(first[key], label) for key, label in third.items()))


if __name__ == "__main__":
    main()
