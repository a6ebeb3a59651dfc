"""A supervised linear probe on frozen image embeddings, which measures what they encode of `scenes-ambiguous`.

The probe is given the attributes that differ between a row's two images, and predicts which image is which.
"""

from collections import Counter

import numpy as np

from baselines.backbones.vectors import l2_normalize
from datasets_build.builders.scenes.ambiguous import plan_rows

RIDGE_PENALTIES = np.logspace(-4, 0, 9)


def extract_attributes(lineup):
    """Return the visual attributes of `lineup` that distinguish readings, each with a count of 1."""
    members, props = lineup.members, lineup.props
    attributes = {("prop color", *prop) for prop in props if prop}
    attributes |= {("has a prop", members[end]) for end in (0, -1) if props[end]}
    attributes |= {("shared", word) for prop in props[1:-1] if prop for word in prop}
    if len(members) == 3:
        attributes.add(("in the middle", members[1]))
    if len(members) == 1 and len({color for _, color in props}) == 1:
        attributes.add(("one color",))
    return Counter(attributes)


def evaluate_probe(splits, encoder, split_name="test"):
    """Return whether the probe on the embeddings of `encoder` is correct on each row of `splits[split_name]`.

    It learns one direction per attribute by kernel ridge regression, with the penalty tuned on validation.
    """
    differences = {}
    for plan in plan_rows():
        readings = plan.readings[::-1] if plan.is_reversed else plan.readings
        difference = extract_attributes(readings[0].lineup)
        difference.subtract(extract_attributes(readings[1].lineup))
        differences[plan.id] = difference
    attributes = sorted({attribute for difference in differences.values() for attribute in difference})

    def compute_features(name):
        """Return the attribute differences and the embedding differences of the rows of the split `name`."""
        rows = splits[name].rows
        first, second = (
            l2_normalize(encoder.embed_image_files([row.images[index] for row in rows]).values) for index in (0, 1)
        )
        return np.array([[differences[row.id][attribute] for attribute in attributes] for row in rows]), first - second

    train_attributes, train_embeddings = compute_features("train")

    def compute_kernel(name):
        """Return the product kernel between the rows of the split `name` and the training rows."""
        split_attributes, split_embeddings = compute_features(name)
        return (split_attributes @ train_attributes.T) * (split_embeddings @ train_embeddings.T)

    train_kernel = compute_kernel("train")
    validation_kernel = compute_kernel("validation")
    row_count = len(train_kernel)
    solutions = [
        np.linalg.solve(train_kernel + penalty * np.eye(row_count), np.ones(row_count)) for penalty in RIDGE_PENALTIES
    ]
    coefficients = max(solutions, key=lambda solution: (validation_kernel @ solution > 0).sum())
    return compute_kernel(split_name) @ coefficients > 0
