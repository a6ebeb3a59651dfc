"""Assembles the pages, exports, data scripts and thumbnails of a site."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from datasets_build.builders import BUILDERS
from leaderboard.boards import Board
from leaderboard.questions import Question, answer_questions
from leaderboard.ranking import RankedEntry
from leaderboard.replication import get_verified_results
from leaderboard.reported import load_reported_tables
from leaderboard.site.datasets import find_dataset
from leaderboard.site.examples import Example, Outcomes, build_examples, compute_outcomes
from leaderboard.site.exports import build_exports
from leaderboard.site.output import Content
from leaderboard.site.payloads import count_misses, format_entry_script, format_rows_script, format_script
from leaderboard.site.templating import create_environment
from leaderboard.site.thumbnails import encode_thumbnail, get_thumbnail_name
from submissions._tools import template

STATIC_DIRECTORY = Path(__file__).with_name("static")


@dataclass(frozen=True)
class Sample:
    """The dataset row that the front page shows for a question."""

    example: Example
    thumbnails: list[str]
    miss_count: int


class Site:
    """The content of a site. `files` maps each relative path to its content."""

    def __init__(self, boards: Sequence[Board], data_directory: Path, repository_url: str | None) -> None:
        """Render all pages of `boards`, with rows from `data_directory` and links to `repository_url`."""
        self.files: dict[str, Content] = {
            f"static/{path.name}": path.read_text(encoding="utf-8") for path in STATIC_DIRECTORY.glob("[!.]*")
        }
        main_boards: dict[str, Board] = {}  # a dataset's first board, which is of pair scores if it has any
        for board in boards:
            main_boards.setdefault(board.benchmark.name, board)
        self._answers_by_question = answer_questions(boards)
        self._datasets = {
            name: find_dataset(name, data_directory if name in main_boards else None) for name in BUILDERS | main_boards
        }
        self._samples: dict[Question, Sample] = {}
        self._environment = create_environment(
            boards=boards,
            main_boards=main_boards,
            datasets=self._datasets,
            repository=repository_url,
            reported_tables=load_reported_tables(),
            verified_results=get_verified_results(boards),
        )
        results_by_page: dict[str, list[tuple[Board, RankedEntry]]] = defaultdict(list)
        for board in boards:
            self._add_board(board)
            for entry in board.ranked_entries:
                results_by_page[entry.run.page].append((board, entry))
        for answers in self._answers_by_question.values():
            for answer in answers:
                if answer.board.selection:
                    self._add_board(answer.board)
        for page, results in results_by_page.items():
            self._add_page(f"entries/{page}.html", "entry.html", run=results[0][1].run, results=results)
        for name in self._datasets.keys() - main_boards.keys():
            self._add_page(f"datasets/{name}.html", "dataset.html", board=None, dataset=self._datasets[name])
        self._add_page("index.html", "front.html", answers_by_question=self._answers_by_question, samples=self._samples)
        self._add_page("start.html", "start.html", adapter_source=Path(template.__file__).read_text(encoding="utf-8"))
        for page in ("datasets.html", "reported.html", "method.html"):
            self._add_page(page, page)

    def _add_page(self, path: str, template_name: str, **context: object) -> None:
        """Render the template `template_name` with `context` as the file at `path`."""
        self.files[path] = self._environment.get_template(template_name).render(root="../" * path.count("/"), **context)

    def _add_board(self, board: Board) -> None:
        """Add the pages, exports, data scripts and thumbnails of `board`, and its samples for the front page."""
        directory = f"benchmarks/{board.slug}"
        dataset = self._datasets[board.benchmark.name]
        examples = build_examples(board, dataset)
        outcomes = [compute_outcomes(board, entry.index) for entry in board.entries]
        miss_counts = count_misses(board, outcomes)

        context = {"board": board, "dataset": dataset, "examples": examples, "rival": _select_rival(board, outcomes)}
        self._add_page(f"{directory}/index.html", "board.html", **context)
        for page in ("compare.html", "failures.html", "dataset.html"):
            self._add_page(f"{directory}/{page}", page, **context)

        exports = build_exports(board)
        self.files |= {f"{directory}/leaderboard.{suffix}": export.text for suffix, export in exports.items()}
        fragments = {suffix: asdict(export) for suffix, export in exports.items()}
        self.files[f"{directory}/exports.js"] = format_script(fragments)
        self.files[f"{directory}/rows.js"] = format_rows_script(examples, miss_counts)
        for entry in board.ranked_entries:
            self.files[f"{directory}/scores/{entry.key}.js"] = format_entry_script(board, entry, outcomes[entry.index])
        for image in {image for example in examples for image in example.images}:
            self.files[f"thumbnails/{get_thumbnail_name(image)}"] = partial(encode_thumbnail, image)

        for question, answers in self._answers_by_question.items():
            if question.example_id and answers[0].board is board:
                sample = _select_sample(question, examples, miss_counts)
                if sample:
                    self._samples[question] = sample


def _select_rival(board: Board, outcomes: Sequence[Outcomes]) -> RankedEntry:
    """Return the default entry B of the head-to-head view: the best whose `outcomes` differ from the first entry's."""
    first, *others = board.ranked_entries
    is_correct = outcomes[first.index].is_correct
    differing = [entry for entry in others if (outcomes[entry.index].is_correct != is_correct).any()]
    return (differing or others or [first])[0]


def _select_sample(question: Question, examples: Sequence[Example], miss_counts: Sequence[int]) -> Sample | None:
    """Return the example that `question` names or, if `examples` lacks it, the first that has images."""
    candidates = [index for index, example in enumerate(examples) if example.images]
    if not candidates:
        return None
    index = min(candidates, key=lambda index: examples[index].id != question.example_id)
    return Sample(examples[index], [get_thumbnail_name(image) for image in examples[index].images], miss_counts[index])
