"""A synthetic dataset with a paired design, and predictions on it."""

import numpy as np

from benchmarks.predictions import Predictions, RowPredictions, ScoringRules
from datasets_build.schema import Caption, Draft, Row
from datasets_build.schema.manifest import Balance, DatasetInfo, PairedDesign, TaskType
from tests.toy_data import write_colour_image

DESIGN = PairedDesign(pair="photograph", balance=Balance(stratum="action", level="agent_size"), breakdowns=("ages",))
# The action, agent size and ages of each photograph. The weights are 1/4, 1/4, 1/4, 3/4, then 1/2, 1/2, then 0.
PHOTOGRAPHS = (
    ("feed", "larger", "same"),
    ("feed", "larger", "older"),
    ("feed", "larger", "older"),
    ("feed", "smaller", "same"),
    ("watch", "larger", "same"),
    ("watch", "smaller", "younger"),
    ("carry", "larger", "older"),
)


def make_paired_draft(directory, photographs=PHOTOGRAPHS, design=DESIGN):
    """Create two rows, with different image files and opposite answers, for each of `photographs`."""
    rows = []
    for index, (action, size, ages) in enumerate(photographs):
        captions = Caption(f"left {action}"), Caption(f"right {action}")
        extra = {"photograph": f"photograph-{index}", "action": action, "agent_size": size, "ages": ages}
        for view, view_captions in enumerate([captions, captions[::-1]]):
            image = write_colour_image(directory, "red", 2 * index + view)
            rows.append(Row(f"{index}-{view}", view_captions, (image,), f"{size}-agent", extra=extra))
    info = DatasetInfo(
        name="paired", version="1.0.0", shape=TaskType.CHOOSE_CAPTION, republish="everything", design=design
    )
    return Draft(info, rows)


def make_paired_predictions(margins, photographs=PHOTOGRAPHS, design=DESIGN):
    """Return predictions on `photographs` with `margins`, of shape (photographs, 2), without any image file."""
    labels = [[str(index), *values] for index, values in enumerate(photographs) for _ in range(2)]
    row_ids = [str(index) for index in range(len(labels))]
    rows = RowPredictions(
        id=row_ids,
        type=[f"{size}-agent" for _, _, size, _ in labels],
        group=[None] * len(labels),
        images=[[row_id] for row_id in row_ids],
        sentences=[[f"left {action}", f"right {action}"] for _, action, _, _ in labels],
        scores=np.column_stack([np.ravel(margins), np.zeros(len(labels))]).astype(np.float32),
        labels=[row_labels[: 1 + len(design.label_columns)] for row_labels in labels],
    )
    return Predictions(TaskType.CHOOSE_CAPTION, rows, rules=ScoringRules(design=design))
