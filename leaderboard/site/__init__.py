"""Renders results as a static site."""

from collections.abc import Sequence
from pathlib import Path

from datasets_build.utils.errors import NotFoundError
from leaderboard.boards import Board, make_boards
from leaderboard.runs import load_runs
from leaderboard.site.output import write_site
from leaderboard.site.pages import Site
from leaderboard.site.repository import get_repository_url


def render_site(
    output_directory: Path,
    result_paths: Sequence[Path] = (),
    data_directory: Path = Path(),
    entries_root: Path | None = None,
    repository: str | None = None,
) -> list[Board]:
    """Write the site into `output_directory`, and return its boards.

    It shows the entries in `entries_root` (default: the official ones) and the local results in `result_paths`.
    Captions and images come from `data_directory`. `repository` is the URL of the code (default: the git remote).
    """
    if not data_directory.is_dir():
        raise NotFoundError(f"--data {data_directory} is not a directory. Give the directory of the built datasets.")
    repository_url = get_repository_url(repository)
    boards = make_boards(load_runs(result_paths, entries_root))
    if not boards:
        raise NotFoundError("There are no results to show. Name a directory that `conceptbench run` wrote.")
    write_site(output_directory, Site(boards, data_directory, repository_url).files)
    return boards
