"""The outcomes of checking an entry, and the errors that cause them."""

from dataclasses import dataclass
from enum import StrEnum

from datasets_build.utils.errors import ConceptBenchError


class Outcome(StrEnum):
    """The result of a check, from best to worst."""

    VERIFIED = "verified"
    SPOT_CHECKED = "spot-checked"
    NOT_RUNNABLE = "not runnable here"
    REJECTED = "rejected"


class SubmissionRejectedError(ConceptBenchError):
    """The entry violates a submission rule."""


class NotRunnableError(ConceptBenchError):
    """This machine lacks something that the entry needs."""


@dataclass(frozen=True)
class Finding:
    """The outcome of one check, with its reason."""

    outcome: Outcome
    subject: str  # a benchmark name, "entry" or "adapter"
    reason: str


def get_worst_outcome(findings: list[Finding]) -> Outcome:
    """Return the worst outcome among `findings`, which must not be empty."""
    return max((finding.outcome for finding in findings), key=list(Outcome).index)
