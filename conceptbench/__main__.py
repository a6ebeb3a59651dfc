"""`conceptbench`: dispatches to the `python -m` commands."""

import sys
from importlib import import_module
from pathlib import Path

from datasets_build.utils.console import run_app
from datasets_build.utils.packages import add_import_directory, prioritize_package_paths
lazy from datasets_build.utils.version import __version__

COMMANDS = {
    "run": ("benchmarks.run", "Score models on benchmarks."),
    "compare": ("benchmarks.compare", "Put results side by side, with paired tests."),
    "build": ("datasets_build.__main__", "Build, audit and publish datasets."),
    "train": ("baselines.train", "Train an adapter."),
    "explain": ("baselines.explain", "Draw why an adapter scored a row as it did."),
    "submit": ("submissions.__main__", "Make, run and check leaderboard entries."),
    "leaderboard": ("leaderboard.__main__", "Render the leaderboard as a static site."),
}
USAGE = "\n".join(
    [
        "Usage: conceptbench COMMAND [OPTIONS]\n",
        "  Does an image-text model understand who does what to whom?\n",
        "Commands (each takes --help):",
        *(f"  {name:12} {summary}" for name, (_, summary) in COMMANDS.items()),
    ]
)


def main() -> None:
    """Run the subcommand that the first argument names."""
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help"):
        print(USAGE)
    elif name == "--version":
        print(__version__)
    elif name in COMMANDS:
        prioritize_package_paths()
        add_import_directory(Path(), prepend=False)  # `python -m` has the working directory on its path too
        run_app(import_module(COMMANDS[name][0]).app, arguments, f"conceptbench {name}")
    else:
        sys.exit(f"error: There is no command {name!r}.\n\n{USAGE}")


if __name__ == "__main__":
    main()
