"""`python -m leaderboard`: render results as a static site."""

import gc
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from datasets_build.utils.console import create_app, run_app
from datasets_build.utils.log import logger
lazy from leaderboard.site import render_site

GC_THRESHOLD = 1_000_000  # a render keeps millions of small lists, which frequent collections scan in vain

app = create_app()


@app.command("main")
def render_leaderboard(
    results: Annotated[
        list[Path] | None, Argument(help="Local result directories or files, shown beside the official entries.")
    ] = None,
    out: Annotated[Path, Option(help="Output directory. Only files of an earlier render are replaced.")] = Path("site"),
    data: Annotated[Path, Option(help="Directory of built datasets, for the rows' captions and images.")] = Path(),
    entries: Annotated[Path | None, Option(help="A directory of entries to show instead of the official ones.")] = None,
    repository: Annotated[
        str | None, Option(help="The URL of the code, for the site's links. Default: the git remote.")
    ] = None,
) -> None:
    """Render the leaderboard as static files that work from disk or any web host."""
    gc.set_threshold(GC_THRESHOLD)
    boards = render_site(out, results or [], data, entries, repository)
    logger.info(f"Results: {sum(len(board.entries) for board in boards)}. Tables: {len(boards)}.")
    print(out / "index.html")


if __name__ == "__main__":
    run_app(app)
