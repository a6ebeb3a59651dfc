"""The three questions of the front page, and the boards that answer each."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from datasets_build.builders import Breakdown, get_breakdown
from leaderboard.boards import Board
from leaderboard.overview import OverviewColumn, is_subset


@dataclass(frozen=True)
class Probe:
    """The rows that answer a question: those of `types` in `benchmark`, or all of them without `types`."""

    title: str
    benchmark: str
    types: tuple[str, ...] = ()
    control: str | None = None  # the dataset with the same images and referring phrases, but no action


@dataclass(frozen=True)
class Question:
    """A question of the front page."""

    text: str
    probes: tuple[Probe, ...]
    illustration: tuple[str, str]  # invented captions, shown if no real row is
    example_id: str | None = None  # the row of the first probe to show; `None` if its images may not be shown


@dataclass(frozen=True)
class Answer:
    """The board of a probe, and that of its control dataset if it has results."""

    probe: Probe
    board: Board
    control: Board | None

    @property
    def columns(self) -> list[OverviewColumn]:
        """The probe's overview column, followed by that of its control."""
        columns = [OverviewColumn(self.probe.title, self.board)]
        if self.control:
            columns.append(OverviewColumn(f"{self.probe.title} control", self.control, is_control=True))
        return columns


QUESTIONS = (
    Question(
        "Does it find the things?",
        (Probe("Things", "vg-concept", ("subject", "object")),),
        ("a goat climbs a wall", "a child climbs a wall"),
        "300",
    ),
    Question(
        "Does it see the action?",
        (Probe("Action", "vg-concept", ("verb",)),),
        ("a goat climbs a wall", "a goat licks a wall"),
        "5389",
    ),
    Question(
        "Does it know who does it to whom?",
        (
            Probe("Position", "roles-position", control="roles-position-control"),
            Probe("Focus", "roles-focus", control="roles-focus-control"),
        ),
        (
            "the person on the left is chasing the person on the right",
            "the person on the right is chasing the person on the left",
        ),
    ),
)


def find_full_board(boards: Sequence[Board], name: str | None) -> Board | None:
    """Return the main pair-score board of the dataset `name` in `boards`, if it covers the full test split."""
    for board in boards:
        if board.is_main and board.benchmark.name == name and not board.is_multiple_choice:
            return board if board.benchmark.split == "test" and not is_subset(board) else None
    return None


def answer_questions(boards: Sequence[Board]) -> dict[Question, list[Answer]]:
    """Return the answers to each question for which `boards` has the rows of any probe."""
    answers_by_question = {
        question: list(filter(None, (_answer_probe(probe, boards) for probe in question.probes)))
        for question in QUESTIONS
    }
    return {question: answers for question, answers in answers_by_question.items() if answers}


def _answer_probe(probe: Probe, boards: Sequence[Board]) -> Answer | None:
    """Return the answer to `probe`, or `None` if `boards` lacks its rows."""
    board = find_full_board(boards, probe.benchmark)
    if board and probe.types:
        board = board.select_rows(f"{' and '.join(probe.types)} rows", lambda _, row_type: row_type in probe.types)
    return Answer(probe, board, find_full_board(boards, probe.control)) if board else None


def list_answer_columns(answers_by_question: dict[Question, list[Answer]]) -> list[OverviewColumn]:
    """Return the overview columns of all answers in `answers_by_question`."""
    return [column for answers in answers_by_question.values() for answer in answers for column in answer.columns]


def rank_breakdown(board: Board) -> tuple[Breakdown, list[OverviewColumn]] | None:
    """Rank each combination of row type and breakdown label, if the dataset of `board` declares a breakdown."""
    breakdown = get_breakdown(board.benchmark.name)
    if not breakdown or not find_full_board([board], board.benchmark.name):
        return None

    def rank_group(row_type: str, label: str) -> list[OverviewColumn]:
        title = f"{row_type}, {label}"
        selected = board.select_rows(
            title, lambda row_id, other_type: other_type == row_type and breakdown.get_label(row_id) == label
        )
        return [OverviewColumn(title, selected)] if selected else []

    columns = [column for group in product(board.row_count_by_type, breakdown.labels) for column in rank_group(*group)]
    return (breakdown, columns) if columns else None
