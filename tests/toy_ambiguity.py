"""A synthetic dataset in which only a caption's tree or graph determines its image, and a training helper."""

from baselines.adapters.trainable import TrainableAdapter
from benchmarks.execution.runtime import Runtime
from benchmarks.registry import build_adapter
from datasets_build.builders.scenes.phrases import (
    Entity,
    make_caption,
    make_clause,
    make_definite_phrase,
    make_indefinite_phrase,
    make_phrase,
    make_word,
)
from datasets_build.schema import Draft, Row, Triplet
from datasets_build.schema.manifest import DatasetInfo, TaskType
from tests.toy_data import OBJECT_NOUNS, write_colour_image

SPLITS = ("train", "validation", "test")


def make_ambiguous_captions(subject, noun):
    """Return both parses of "the {subject} faces the table with a {noun}": high attachment, then low attachment."""
    agent, table, held_object = Entity(subject), Entity("table"), Entity(noun)
    triplet = Triplet(subject, "face", "table")
    modifier = make_phrase("PP", make_word("IN", "with"), make_indefinite_phrase(held_object))
    high = make_clause(make_definite_phrase(agent), "face", make_definite_phrase(table), modifier)
    low = make_clause(make_definite_phrase(agent), "face", make_phrase("NP", make_definite_phrase(table), modifier))
    return tuple(
        make_caption(sentence, triplet, ("face", agent, table), ("with", holder, held_object))
        for sentence, holder in ((high, agent), (low, table))
    )


def make_ambiguity_draft(directory):
    """Create a dataset whose image is red for high attachment and blue for low. Odd rows have the reverse order."""
    rows = []
    for split_index, split in enumerate(SPLITS):
        for index in range(10):
            captions = make_ambiguous_captions(("dog", "cat")[index // 5], OBJECT_NOUNS[index % 5])
            variant = 10 * split_index + index
            images = tuple(write_colour_image(directory, colour, variant) for colour in ("red", "blue"))
            step = -1 if index % 2 else 1
            rows.append(Row(f"{split}-{index}", captions[::step], images[::step], "pp", split))
    return Draft(DatasetInfo(name="readings", version="1.0.0", shape=TaskType.MATCH, synthetic=True), rows)


def fit_adapter(name, backbone, recipe, splits, output_path, **settings) -> TrainableAdapter:
    """Build the adapter `name`, train it on `splits` on the CPU, and write its checkpoint to `output_path`."""
    adapter = build_adapter(name, {"backbone": backbone, "recipe": recipe, **settings}).adapter
    adapter.setup(Runtime(requested_device="cpu", show_progress=False))
    adapter.fit(splits["train"], splits.get("validation"), output_path)
    return adapter
