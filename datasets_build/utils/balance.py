"""Row weights that cancel a two-level shortcut."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

lazy import numpy as np
lazy from numpy.typing import NDArray


def is_base_weight(text: str) -> bool:
    """Return whether `text` is a finite positive number."""
    try:
        return 0 < float(text) < math.inf
    except ValueError:
        return False


def compute_balance_weights(
    strata: Sequence[Hashable], levels: Sequence[Hashable], base_weights: Sequence[float] = ()
) -> NDArray[np.float64]:
    """Return each row's base weight (default: 1), times the other level's fraction of its stratum's base weight.

    Two `levels` then have equal total weight in each of the `strata`, and a stratum with one level has none.
    """
    rows = list(zip(strata, levels, base_weights or [1.0] * len(strata), strict=True))
    stratum_totals = defaultdict[Hashable, float](float)
    cell_totals = defaultdict[Hashable, float](float)
    for stratum, level, weight in rows:
        stratum_totals[stratum] += weight
        cell_totals[stratum, level] += weight
    return np.array(
        [weight * (1 - cell_totals[stratum, level] / stratum_totals[stratum]) for stratum, level, weight in rows]
    )
