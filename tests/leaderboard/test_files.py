import csv
import json
import re
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from PIL import Image

from benchmarks.predictions import ScoringRules
from datasets_build.schema import Graph
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.errors import InvalidArgumentError, NotFoundError, OutputExistsError
from leaderboard.boards import make_boards
from leaderboard.published import load_published_tables
from leaderboard.runs import Run
from leaderboard.site import render_site
from leaderboard.site.examples import format_graph
from leaderboard.site.exports import build_exports
from leaderboard.site.output import INVENTORY_FILE, write_site
from leaderboard.site.repository import get_repository_url
from tests.leaderboard.factories import (
    FORMULA,
    MARKUP,
    build_split,
    get_row_columns,
    make_hashed_rows,
    make_noisy_scores,
    make_result,
    write_entry,
)


def list_files(directory):
    return {path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()}


def render_small_site(directory, rows, name="one"):
    write_entry(directory / name, name, [make_result(name, rows, make_noisy_scores(6, 0, 0))])
    render_site(directory / "out", [], directory / "data", directory / name)
    texts = (path.read_text(encoding="utf-8") for path in (directory / "out/benchmarks").rglob("*.*"))
    return "".join(texts), sorted(directory.glob("out/thumbnails/*"))


def test_every_link_stays_in_the_site_and_leads_to_a_file(site):
    external_links = set()
    for page in site.out.rglob("*.html"):
        for link in re.findall(r'(?:href|src)="([^"]*)"', page.read_text(encoding="utf-8")):
            if urlsplit(link).scheme:
                external_links.add(link)
            else:
                assert (page.parent / (urlsplit(link).path or page.name)).is_file(), (page, link)
    assert {link for link in external_links if not link.startswith(site.repository)} == {
        "https://example.org/?a=1&amp;b=2",
        *(table.url for table in load_published_tables()),
    }


def test_exports_have_the_metrics_and_status_and_escape_untrusted_text(site):
    with (site.board_directory / "leaderboard.csv").open(encoding="utf-8", newline="") as file:
        rows = {row["entry"]: row for row in csv.DictReader(file)}
    assert [rows["best"][name] for name in ("rank", "accuracy", "accuracy_verb")] == ["1", "0.9", "0.9"]
    assert [rows["forged"][name] for name in ("rank", "status", "accuracy")] == ["", "self-reported", "1"]
    assert float(rows["close"]["gap"]) == pytest.approx(-2 / 120, abs=1e-6)
    assert f"'{FORMULA}{MARKUP}" in rows

    record = json.loads((site.board_directory / "leaderboard.json").read_text())
    assert (record["leader"], record["entries"][3]["entry"]) == ("best", FORMULA + MARKUP)
    assert record["entries"][0]["metrics"]["accuracy"] == site.results["best"].metrics["accuracy"].model_dump()

    latex = (site.board_directory / "leaderboard.tex").read_text(encoding="utf-8")
    assert r"\input" not in latex
    assert all(name in latex for name in ("1. best &", "leaky (contaminated) & 100.00", "forged (self-reported) &"))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no pdflatex on PATH")
def test_latex_exports_fit_an_article_and_print_their_caveats(site, tmp_path):
    ids, _, images, sentences = make_hashed_rows(70)
    rows = ids, [f"a long type {index % 7}" for index in range(70)], images, sentences
    results = [
        make_result(f"model {n}" * (1 + n % 5), rows, make_noisy_scores(70, 1, n), subset=True) for n in range(45)
    ]
    (large,) = make_boards([Run(result, f"page-{index}", result.label) for index, result in enumerate(results)])
    export = build_exports(large)["tex"]
    assert export.text.count(r"\begin{tabular}") == 2
    assert "(test, synthetic, subset)" in export.after
    tables = [export.text, *(path.read_text(encoding="utf-8") for path in site.out.rglob("*.tex"))]
    source = "\n".join([r"\documentclass{article}\begin{document}", *tables, r"\end{document}"])
    (tmp_path / "paper.tex").write_text(source, encoding="utf-8")
    process = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, input=b"", capture_output=True)
    assert (process.returncode, b"Overfull" in process.stdout) == (0, False), process.stdout


@pytest.mark.parametrize(
    ("remote", "url"),
    [
        ("git@example.org:me/bench.git", "https://example.org/me/bench"),
        ("ssh://git@example.org:22/me/bench.git", "https://example.org/me/bench"),
        ("https://me:a-token@example.org/me/bench.git/", "https://example.org/me/bench"),
        ("../a/directory", None),
    ],
)
def test_the_repository_comes_from_the_git_remote_without_its_credentials(tmp_path, remote, url):
    assert get_repository_url(None, tmp_path) is None
    for arguments in (["init"], ["remote", "add", "origin", remote]):
        subprocess.run(["git", *arguments], cwd=tmp_path, check=True, capture_output=True)
    assert (get_repository_url(None, tmp_path), get_repository_url("", tmp_path)) == (url, None)
    with pytest.raises(InvalidArgumentError, match="--repository"):
        get_repository_url("javascript:alert(1)", tmp_path)


def test_without_datasets_the_front_page_illustrates_its_questions_and_says_how_to_get_real_rows(site, tmp_path):
    render_site(tmp_path / "out", [], tmp_path, site.entries)
    front = (tmp_path / "out/index.html").read_text(encoding="utf-8")
    assert (front.count("An invented illustration"), "thumbnails/" in front) == (2, False)
    assert "conceptbench build vg-concept" in front


def test_a_classification_renders(tmp_path):
    rows = get_row_columns(build_split(tmp_path, 6, TaskType.CHOOSE_CAPTION))
    result = make_result(
        "a", rows, make_noisy_scores(6, 0, 0), shape=TaskType.CLASSIFY, protocol=ScoringRules(classes=2)
    )
    (board,) = render_site(tmp_path / "out", [result.save(tmp_path / "mine")], tmp_path, tmp_path)
    assert board.ranking.chance == 0.5


@pytest.mark.parametrize(
    ("republish", "sentences", "images"), [("everything", True, 6), ("annotations", True, 0), ("ids", False, 0)]
)
def test_the_licence_decides_what_leaves_the_dataset(tmp_path, republish, sentences, images):
    text, thumbnails = render_small_site(tmp_path, get_row_columns(build_split(tmp_path, 6, republish=republish)))
    assert ("sentence 3" in text, len(thumbnails)) == (sentences, images)
    assert ("The licence of made-up" in text) == (republish != "everything")
    for path in thumbnails:
        with Image.open(path) as image:
            assert image.size == (512, 384)


@pytest.mark.parametrize(("name", "is_shown"), [("made-up", False), ("vg-concept", True)])
def test_a_users_dataset_is_not_copied_unless_it_was_built_for_the_site(tmp_path, name, is_shown):
    rows = get_row_columns(build_split(tmp_path, 6, words="confidential", name=name, show_on_site=False))
    write_entry(tmp_path / "entries", "one", [make_result("a", rows, make_noisy_scores(6, 0, 0), name=name)])
    render_site(tmp_path / "out", [], tmp_path / "data", tmp_path / "entries")
    content = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert (b"confidential" in content, (tmp_path / "out/thumbnails").exists()) == (is_shown, is_shown)
    assert (b"--show-on-site" in content) != is_shown


def test_another_build_supplies_no_caption_or_image_to_rows_with_the_same_ids(tmp_path):
    rows = get_row_columns(build_split(tmp_path / "elsewhere", 6))
    build_split(tmp_path, 6, words="rewritten")
    text, thumbnails = render_small_site(tmp_path, rows)
    assert "rewritten 3" not in text
    assert len(thumbnails) == 2  # of the first row, which is the same in both
    assert "5 of these rows are not in the build" in text


def test_a_new_render_removes_its_stale_files_and_no_others(tmp_path):
    rows, out = get_row_columns(build_split(tmp_path, 6)), tmp_path / "out"
    assert len(render_small_site(tmp_path, rows, "old")[1]) == 6
    user_files = {"CNAME", "entries/notes.html"}
    for name in user_files:
        (out / name).write_text("mine")
    (tmp_path / "data/made-up/manifest.json").unlink()
    text, _ = render_small_site(tmp_path, rows, "new")
    assert "rendered without made-up" in text
    assert not (out / "thumbnails").exists()
    assert not [name for name in list_files(out) if "old" in name]
    assert {(out / name).read_text() for name in user_files} == {"mine"}


def test_a_users_file_is_never_overwritten(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(OutputExistsError, match=r"index\.html"):
        write_site(tmp_path, {"a.html": "", "index.html": ""})
    assert (list_files(tmp_path), (tmp_path / "index.html").read_text()) == ({"index.html"}, "mine")


@pytest.mark.parametrize("name", ["../kept.txt", "link/kept.txt", "{directory}/kept.txt"])
def test_an_edited_inventory_deletes_nothing_outside_the_site(tmp_path, name):
    (tmp_path / "kept.txt").touch()
    (tmp_path / "out").mkdir()
    (tmp_path / "out/link").symlink_to(tmp_path)
    (tmp_path / "out" / INVENTORY_FILE).write_text(json.dumps({"files": [name.format(directory=tmp_path)]}))
    with pytest.raises(InvalidArgumentError, match=r"kept\.txt"):
        write_site(tmp_path / "out", {})
    assert (tmp_path / "kept.txt").exists()


def test_the_files_of_an_interrupted_render_are_removed_by_the_next(tmp_path):
    with pytest.raises(ZeroDivisionError):
        write_site(tmp_path, {"a.html": "", "b.jpg": lambda: 1 / 0})
    write_site(tmp_path, {"c.html": ""})
    assert list_files(tmp_path) == {INVENTORY_FILE, "c.html"}


def test_a_graph_is_formatted_as_predicates_with_numbered_duplicates():
    arguments = ["man", "bag", "bag", "hold", "hold", "old"]
    graph = Graph.from_predicates(arguments, [(3, [0, 1]), (4, [0, 2]), (5, [0])])
    assert format_graph(graph) == "hold(old man, bag), hold(old man, bag 2)"


def test_the_command_renders_without_torch_and_names_a_directory_with_no_results(tmp_path):
    write_entry(
        tmp_path, "one", [make_result("one", get_row_columns(build_split(tmp_path, 6)), make_noisy_scores(6, 0, 0))]
    )
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "leaderboard",
        "--entries",
        tmp_path,
        "--out",
        tmp_path / "out",
    ]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stdout.strip() == str(tmp_path / "out/index.html")
    assert "torch" not in process.stderr
    with pytest.raises(NotFoundError, match=re.escape(str(tmp_path / "data"))):
        render_site(tmp_path / "out", [tmp_path / "data"], entries_root=tmp_path)
