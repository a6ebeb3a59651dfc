"""Formats the scores, differences and marks that every output of a comparison shows."""

from benchmarks.comparison.matrix import MatrixCell
from benchmarks.comparison.pairing import PairedDifference
from benchmarks.comparison.seeds import SeedEstimate
from benchmarks.estimates import Estimate

TIE_MARK = "§"


def format_difference(difference: PairedDifference | None) -> str:
    """Return `difference` in signed percentage points with its interval, or "" for `None`."""
    if difference is None:
        return ""
    return f"{100 * difference.value:+.2f} [{100 * difference.low:+.1f}, {100 * difference.high:+.1f}]"


def format_p_value(difference: PairedDifference | None) -> str:
    """Return the Holm-adjusted p-value of `difference` to three decimals, or "" for `None`."""
    if difference is None:
        return ""
    return "<0.001" if difference.p_holm < 0.001 else f"{difference.p_holm:.3f}"


def format_marks(cell: MatrixCell) -> str:
    """Return the footnote marks for the ties and the training data of `cell`."""
    return (TIE_MARK if cell.ties_wrong is not None else "") + cell.contamination.level.mark


def format_score(estimate: Estimate | None, with_interval: bool) -> str:
    """Return `estimate` in percent, with any SD over seeds and, if `with_interval`, its interval; "" for `None`."""
    if estimate is None:
        return ""
    text = f"{100 * estimate.value:.2f}"
    if (sd := get_sd(estimate)) is not None:
        text += f" ± {100 * sd:.2f}"
    return f"{text} [{100 * estimate.low:.1f}, {100 * estimate.high:.1f}]" if with_interval else text


def get_sd(estimate: Estimate) -> float | None:
    """Return the standard deviation of `estimate` over seeds, or `None` if it is of one run."""
    return estimate.sd if isinstance(estimate, SeedEstimate | MatrixCell) else None


def format_row_count(row_count: int, excluded_count: int) -> str:
    """Describe the `row_count` shared rows, and the `excluded_count` rows that some results lack."""
    return f"{row_count:,} rows" + (f" ({excluded_count:,} more are not in every result)" if excluded_count else "")
