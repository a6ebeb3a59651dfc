"""Parse the documentation pages into code blocks and inline spans, and select the commands that run offline."""

import re
import shlex
import subprocess
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

from datasets_build.builders import RESERVED_NAMES

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
SHELL_LANGUAGES = ("sh", "bash", "shell", "console")
REAL_DATASETS = set(RESERVED_NAMES) - {"scenes", "scenes-ambiguous"}
INSTALL_COMMAND = re.compile(r"(pip|uv|git clone|cd|source|make|python -m (pip|venv|spacy))( |$)")
PLACEHOLDER = re.compile(r"[A-Z_]{3,}")


@dataclass(frozen=True)
class CodeBlock:
    """A fenced code block of a page."""

    location: str  # PAGE:LINE
    language: str
    text: str
    file_name: str | None  # set if the preceding paragraph ends with "Save this as `NAME`:"

    @property
    def commands(self):
        """The non-empty lines, with continuation lines joined and comments removed."""
        lines = (re.sub(r"(^|\s+)# .*", "", line) for line in self.text.replace("\\\n", " ").splitlines())
        return [line.strip() for line in lines if line.strip()]


def parse_page(page):
    """Return the Markdown tokens of `page`, a path relative to the repository's root."""
    return MarkdownIt().enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def find_spans(page, *span_types):
    """Return the inline tokens of `page` that have one of `span_types`, such as "link_open"."""
    return [span for token in parse_page(page) for span in token.children or [] if span.type in span_types]


def find_inline_code(page):
    """Return the text of each inline code span of `page`."""
    return [span.content for span in find_spans(page, "code_inline")]


def find_code_blocks(page):
    """Return the fenced code blocks of `page`, in order."""
    blocks = []
    preceding_text = ""
    for token in parse_page(page):
        if token.type == "fence":
            match = re.search(r"Save\sthis\sas\s`([^`]+)`:$", preceding_text)
            location = f"{page}:{token.map[0] + 1}"
            blocks.append(CodeBlock(location, token.info.strip(), token.content, match and match[1]))
        preceding_text = token.content or preceding_text
    return blocks


def expand_make(line):
    """Return the `conceptbench` command that a `make` line runs, or `line` if there is none."""
    if not line.startswith("make "):
        return line
    arguments = ["make", "ARGS=", *shlex.split(line)[1:], "--dry-run"]
    dry_run = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)
    assert dry_run.returncode == 0, dry_run.stderr
    match = re.search(r"/(conceptbench .*)", dry_run.stdout)
    return match[1].strip() if match else line


def has_external_dependency(line):
    """Return whether the command `line` names a real dataset, a Hub repository or a placeholder such as `DIR`."""
    words = shlex.split(line)
    names_hub_repository = any(
        option in ("--repo", "--benchmark", "restore") and "/" in value for option, value in pairwise(words)
    )
    return (
        words[0] in ("hf", "torchrun")
        or (names_hub_repository and "--dry-run" not in words)
        or any(word in REAL_DATASETS or word == "--suite" or PLACEHOLDER.fullmatch(word) for word in words)
    )


def iter_runnable_commands(block):
    """Yield the commands of `block`, except install commands, up to the first with an external dependency."""
    for line in map(expand_make, block.commands):
        if INSTALL_COMMAND.match(line):
            continue
        if has_external_dependency(line):
            return
        yield line
