"""`python -m leaderboard.reproduce`: run the papers' experiments, and write the page of results."""

from pathlib import Path
from typing import Annotated

from typer import Option

from datasets_build.utils.console import create_app, run_app
from datasets_build.utils.log import logger
lazy from datasets_build.utils.atomic import write_atomically
lazy from leaderboard.boards import make_boards
lazy from leaderboard.experiments import list_experiments
lazy from leaderboard.published import load_published_tables
lazy from leaderboard.replication import get_verified_results, select_comparable
lazy from leaderboard.reproduce.report import compare_with_committed, format_page
lazy from leaderboard.reproduce.running import run_experiments
lazy from leaderboard.runs import load_runs

app = create_app()


@app.command("reproduce")
def reproduce_papers(
    data: Annotated[Path, Option(help="Built datasets. Experiments on any other dataset are skipped.")] = Path(),
    out: Annotated[Path, Option(help="Directory for results and checkpoints.")] = Path("results/reproduction"),
    page: Annotated[Path, Option(help="The Markdown file to write.")] = Path("docs/results.md"),
    slip: Annotated[bool, Option("--slip", help="Also download and run SLIP.")] = False,
    committed: Annotated[bool, Option("--committed", help="Run nothing: use the leaderboard's results.")] = False,
    entries: Annotated[Path | None, Option(help="A directory of entries to use instead of the official ones.")] = None,
    device: Annotated[str | None, Option(help="A torch device. Default: an accelerator, if there is one.")] = None,
) -> None:
    """Run the papers' experiments that the data allows, and write the page of results. The same command resumes."""
    boards = make_boards([run for run in load_runs(root=entries) if run.verification])
    results = get_verified_results(boards)
    if not committed:
        experiments = [experiment for experiment in list_experiments() if slip or not experiment.model.is_slip]
        experiments += [experiment for table in load_published_tables() for experiment in table.experiments]
        new_results = select_comparable(run_experiments(experiments, data, out, device))
        for line in compare_with_committed(new_results, results):
            logger.info(line)
        results |= new_results
    with write_atomically(page) as temporary_path:
        temporary_path.write_text(format_page(boards, results), encoding="utf-8")
    print(page)


if __name__ == "__main__":
    run_app(app)
