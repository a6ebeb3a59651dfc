"""Synthetic images of animals with subject, verb, object and swap negatives. It needs no download."""

from collections.abc import Iterator
from pathlib import Path
from random import Random

from datasets_build.builders.scenes.actions import ACTIONS, draw_action, make_action_caption
from datasets_build.builders.scenes.animals import ANIMALS
from datasets_build.schema import Draft, Row, Triplet
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import DatasetInfo, TaskType

INFO = DatasetInfo(
    name="scenes",
    version="1.0.0",
    shape=TaskType.CHOOSE_IMAGE,
    description="Synthetic. Drawn animals, with subject, verb, object and swap negatives.",
    licence="mit",
    synthetic=True,
    republish="everything",
)
# The animals form a ring, and each split gets the pairs at these offsets. So no two splits share a pair, each split
# has every animal in both roles, and every negative image is also the positive image of another row.
RING_OFFSETS = {"train": (3, 4, 5), "validation": (2, 6), "test": (1, 7)}
IMAGES_PER_CAPTION = {"train": 4, "validation": 1, "test": 1}  # a localizer's running time grows with the test images


def iter_contrasts(split: str) -> Iterator[tuple[str, Triplet, Triplet]]:
    """Yield (type, positive, negative) for the rows of `split`. Per type, each triplet has both roles once."""
    verbs = list(ACTIONS)
    offsets = RING_OFFSETS[split]
    ring = list(ANIMALS) * 2
    for agent_index, agent in enumerate(ANIMALS):
        for offset, next_offset in zip(offsets, (*offsets[1:], offsets[0]), strict=True):
            patient_index = agent_index + offset
            for verb_index, verb in enumerate(verbs):
                positive = Triplet(agent, verb, ring[patient_index])
                yield "subject", positive, positive._replace(subject=ring[patient_index - next_offset])
                # XOR with 1, 2 or 3 gives the three perfect matchings of four verbs.
                yield "verb", positive, positive._replace(verb=verbs[verb_index ^ (1 + patient_index % 3)])
                yield "object", positive, positive._replace(object=ring[agent_index + next_offset])
                yield "swap", positive, Triplet(positive.object, verb, agent)


def build(source: Path | None, work: Path) -> Draft:
    """Build `scenes`, rendering its images into `work`. `source` is unused."""
    rows = []
    for split, image_count in IMAGES_PER_CAPTION.items():
        rng = Random(f"{INFO.name} {split}")
        contrasts = list(iter_contrasts(split))
        triplets = dict.fromkeys(positive for _, positive, _ in contrasts)
        for image_index in range(image_count):
            images = {triplet: ImageRef.from_pixels(draw_action(triplet, rng), work) for triplet in triplets}
            for row_type, positive, negative in contrasts:
                row_id = "-".join([split, row_type, *positive, str(image_index)]).replace(" ", "-")
                caption = make_action_caption(positive)
                rows.append(Row(row_id, (caption,), (images[positive], images[negative]), row_type, split))
    return Draft(INFO, rows)
