"""The dataset card: `README.md`, whose front matter also tells `load_dataset` where the splits are."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

lazy from huggingface_hub import DatasetCard

from datasets_build.audit import Audit
from datasets_build.schema.manifest import Manifest
from datasets_build.storage.reader import METADATA_FILE
from datasets_build.utils.markdown import escape_markdown, format_markdown_table

CARD_FILE = "README.md"
DIRECTORY_PATTERNS = (METADATA_FILE, "images/**")  # the files of a split in a dataset directory
SYNTHETIC_NOTICE = "**Synthetic.** The images are drawn by a program."
SUBSET_NOTICE = "**Subset.** Built from part of the rows: its scores are not comparable with the full dataset's."
CROP_NOTICE = (
    "**Cropped.** A model is scored on the part of an image inside its `_box` column. "
    "`conceptbench.decode_images(load_dataset(...))` gives those crops."
)
TRANSFORM_NOTICE = (
    "**Transformed.** A model is scored on an image after the reflection or blur in its `_pixel_transform` column. "
    "`conceptbench.decode_images(load_dataset(...))` gives those pixels."
)
MAX_TABLE_ROWS = 20
CONTROLS = ("language-prior", "bag-of-words")
CONTROL_SCORES_PATH = Path(__file__).with_name("controls.csv")  # written by scripts/refresh_controls.py
# The Hub's identifiers, which are SPDX's in lowercase.
HUB_LICENCE_ID = re.compile(r"unknown|mit|apache-2\.0|bsd-[23]-clause|odbl|cc0-1\.0|cc-by(-nc)?(-sa|-nd)?-4\.0")
HUB_LICENCES = {r"\bMIT\b": "mit", r"\bCC[ -]BY[ -]4\.0": "cc-by-4.0", r"\bCC0\b": "cc0-1.0"}


def render_card(manifest: Manifest, audit: Audit) -> str:
    """Return the Markdown card of the dataset with this `manifest` and `audit`."""
    info = manifest.info
    properties = {
        "Version": info.version,
        "Task": info.shape,
        "Licence": info.licence,
        "Fingerprint": manifest.fingerprint,
    }
    split_sizes = [
        (name, counts.rows, manifest.splits[name].full_rows or "", counts.sentences, counts.images)
        for name, counts in audit.counts.items()
    ]
    type_counts = sum((Counter(counts.types) for counts in audit.counts.values()), Counter[str]())
    drop_counts = Counter(row.reason for row in manifest.dropped)
    blocks = [
        render_front_matter(manifest, *DIRECTORY_PATTERNS),
        f"# {_format_cell(info.name)}",
        _format_cell(info.description),
        SYNTHETIC_NOTICE if info.synthetic else "",
        SUBSET_NOTICE if info.subset else "",
        "\n".join(f"- {label}: {_format_cell(value)}" for label, value in properties.items()),
        _render_section("Counts", ("Split", "Rows", "Rows of the full dataset", "Sentences", "Images"), split_sizes),
        CROP_NOTICE if manifest.layout.boxes else "",
        TRANSFORM_NOTICE if manifest.layout.transforms else "",
        _render_section("Types", ("Type", "Rows"), type_counts.most_common()),
        _render_controls(manifest),
        _render_section("Audit", ("Check", "Outcome"), audit.format_findings()),
        _render_section("Dropped rows, each listed in manifest.json", ("Reason", "Rows"), drop_counts.most_common()),
        _render_section("Sources", ("File", "SHA-256"), [(source.name, source.sha256) for source in manifest.sources]),
        _render_citation(info.citation) if info.citation else "",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def render_front_matter(manifest: Manifest, *patterns: str) -> str:
    """Return the card's YAML front matter. `patterns` match a split's files, relative to its directory."""
    info = manifest.info
    files = [{"split": name, "path": [f"{name}/{pattern}" for pattern in patterns]} for name in manifest.splits]
    fields = {
        "pretty_name": info.name,
        "license": get_hub_licence_ids(info.licence),
        "tags": ["conceptbench", info.shape.value, *(["synthetic"] if info.synthetic else [])],
        "configs": [{"config_name": "default", "data_files": files}],
    }
    return "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in fields.items()), "---"])


def read_card_body(directory: Path) -> str:
    """Return the card in `directory`, without its front matter."""
    return DatasetCard((directory / CARD_FILE).read_text("utf-8")).text


def get_hub_licence_ids(licence: str) -> list[str]:
    """Return the Hub's ids of the licences that the text `licence` names. A sentence without one gives "other"."""
    if HUB_LICENCE_ID.fullmatch(licence.lower()):
        return [licence.lower()]
    licence_ids = []
    for sentence in licence.split(". "):
        matches = [licence_id for pattern, licence_id in HUB_LICENCES.items() if re.search(pattern, sentence)]
        licence_ids += matches or ["other"]
    return list(dict.fromkeys(licence_ids))


def _render_controls(manifest: Manifest) -> str:
    """Return a section with each control's recorded scores on the test split, or the command that computes them."""
    if not (test_split := manifest.splits.get("test")):
        return ""
    with CONTROL_SCORES_PATH.open(encoding="utf-8", newline="") as file:
        runs = [run for run in csv.DictReader(file) if run["fingerprint"] == test_split.fingerprint]
    columns = ("adapter", "model", "metric", "value", "chance")
    header = ("Control", "Model", "Metric", "Score (%)", "Chance (%)")
    commands = [
        f"    conceptbench run --adapter {control} --benchmark THIS_DIRECTORY"
        for control in CONTROLS
        if not any(run["adapter"] == control for run in runs)
    ]
    blocks = [
        "## Controls",
        "`language-prior` sees no image, and `bag-of-words` sees no word order. Ties count as if broken at random.",
        _render_table(header, [[run[column] for column in columns] for run in runs]) if runs else "",
        "\n".join(["To compute the scores that are not recorded for these rows:", "", *commands]) if commands else "",
    ]
    return "\n\n".join(filter(None, blocks))


def _render_citation(citation: str) -> str:
    """Return a Markdown section with `citation` as an indented code block."""
    return "\n".join(["## Citation", "", *(f"    {line}" for line in citation.splitlines())])


def _format_cell(value: object) -> str:
    """Return `value` as one line of escaped Markdown. An integer gets thousands separators."""
    return escape_markdown(f"{value:,}" if isinstance(value, int) else " ".join(str(value).split()))


def _render_section(title: str, header: Sequence[str], rows: Sequence[Iterable[object]]) -> str:
    """Return a Markdown section with a table of `rows`, or an empty string if there are none."""
    return f"## {title}\n\n{_render_table(header, rows)}" if rows else ""


def _render_table(header: Sequence[str], rows: Sequence[Iterable[object]]) -> str:
    """Return a Markdown table of the first `MAX_TABLE_ROWS` of `rows`, and the number of omitted ones."""
    table = format_markdown_table([list(map(_format_cell, row)) for row in (header, *rows[:MAX_TABLE_ROWS])])
    return f"{table}\n\n... and {len(rows) - MAX_TABLE_ROWS:,} more." if len(rows) > MAX_TABLE_ROWS else table
