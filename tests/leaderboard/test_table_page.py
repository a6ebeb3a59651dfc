"""Sorting, filtering, exports and keyboard focus on a board's table."""

import csv
import json

import pytest

from tests.leaderboard.browser import in_chromium_only, wait_until
from tests.leaderboard.views import CONCEPT, ROLES, SCENES, WEAK_TITLE

RANKED = ".board .ranked-rows .name a"


def get_export(page, suffix):
    link = f"document.querySelector('[data-format={suffix}]')"
    wait_until(lambda: page.evaluate(f"{link}.protocol"), "blob:")
    return page.evaluate(f"fetch({link}.href).then((response) => response.text())")


def test_a_sort_and_expanded_ablations_survive_a_reload(page):
    page.open(f"{CONCEPT}/index.html")
    page.click("[data-column=cost] button")
    page.assert_texts(RANKED, "close", WEAK_TITLE, "border", "best")
    page.click("[data-column=cost] button")
    page.click(".fold")
    page.reload()
    page.assert_texts(RANKED, "best", "border", "variant", WEAK_TITLE, "close")
    page.assert_texts("[aria-sort=descending] .sorts", "Cost")
    page.open("index.html")
    page.click("#models-table [data-column=entry] button")
    page.reload()
    page.assert_texts("#models-table .ranked-rows .name a", WEAK_TITLE, "best", "border", "close")


def test_filters_keep_the_controls_in_view_and_survive_a_reload(page):
    page.open(f"{CONCEPT}/index.html")
    page.set_field("training", "CRAWL web")
    page.assert_texts(".board tbody .name a", "close")
    page.set_field("training", "")
    page.set_field("search", "ViT-B/32")
    page.reload()
    page.assert_texts(RANKED, "close", "border", "variant")
    page.set_field("search", "")
    page.set_field("status", "local")
    page.assert_texts(".board tbody .name a", "mine", "blind")


def test_exports_follow_the_view(page, site):
    page.open(f"{CONCEPT}/index.html#open=border")
    for suffix in ("csv", "json", "tex"):  # with every row in view, each holds the lines of the full file
        full_export = (site.board_directory / f"leaderboard.{suffix}").read_text(encoding="utf-8")
        assert sorted(get_export(page, suffix).splitlines()) == sorted(full_export.splitlines())
    page.set_field("backbone", "ViT-B-32")
    page.click("[data-column=accuracy] button")
    page.click("[data-column=accuracy] button")
    expected = ["border", "variant", "close", "blind"]
    wait_until(lambda: [row["entry"] for row in csv.DictReader(get_export(page, "csv").splitlines())], expected)
    assert [entry["entry"] for entry in json.loads(get_export(page, "json"))["entries"]] == expected
    latex = get_export(page, "tex")
    assert latex.index("3. border") < latex.index("2. close")
    assert "best &" not in latex


@in_chromium_only
def test_latex_is_one_table_of_the_visible_columns_and_names_the_leader(page):
    page.open(f"{CONCEPT}/index.html")
    assert r"Entry & accuracy & Gap & p & subject & verb & object & Cost \\" in get_export(page, "tex")
    page.click("[name=deep]")
    page.click("[data-column='text→image R@1'] button")
    wait_until(lambda: r"object & text$\rightarrow$image R@1 &" in get_export(page, "tex"))
    latex = get_export(page, "tex")
    assert latex.count(r"\begin{tabular}") == 1
    header = next(line for line in latex.splitlines() if line.startswith("Entry"))
    assert len(header.split(" & ")) == len(page.get_texts(".board [data-column]"))  # p in place of the rank
    assert "a paired test against best, with Holm's correction" in latex


@in_chromium_only
def test_a_control_that_ties_on_every_row_is_exported_at_chance_as_on_screen(page):
    page.open(f"{SCENES}/index.html#search=constant")
    page.assert_contains_text(".board .headline", "50.00")
    (record,) = csv.DictReader(get_export(page, "csv").splitlines())
    assert record["accuracy"] == "0.5"
    assert "constant (blind control) & 50.00 " in get_export(page, "tex")


@in_chromium_only
@pytest.mark.parametrize(
    ("query", "entries", "summary"),
    [
        ("zzz", [], "No match"),
        ("vit 14", ["best"], "1 of 9 entries"),
        ("vit 2", [], "No match"),  # only part of the number in ViT-B-32
        ("crawl", [], "No match"),  # only in the training data, which the row does not show
        ("blind", ["blind"], "1 of 9 entries"),
    ],
)
def test_a_search_shows_exactly_the_entries_that_match(page, query, entries, summary):
    page.open(f"{CONCEPT}/index.html")
    page.set_field("search", query)
    page.assert_texts(".board tbody .name a", *entries)
    page.assert_texts("output", summary)


@in_chromium_only
def test_on_a_phone_the_sorted_column_is_in_view_and_named(page):
    page.resize(390, 700)
    page.open(f"{CONCEPT}/index.html#backbone=ViT-B-32&sort=-object")
    page.assert_texts("output", "3 of 9 entries, sorted by object, descending")
    (header,), (names,) = page.get_boxes(".board [aria-sort]"), page.get_boxes(".board thead .name")
    assert names["right"] <= header["left"] < header["right"] <= 390


@in_chromium_only
def test_expanding_ablations_keeps_the_focus_on_the_button(page):
    page.open(f"{CONCEPT}/index.html")
    page.tab.press(".fold", "Enter")
    page.assert_contains_text(RANKED, "variant")
    page.assert_texts(":focus", "1 ablation")


@in_chromium_only
@pytest.mark.parametrize("width", [1280, 390])
def test_tabbing_upwards_keeps_the_focus_below_the_sticky_header(page, width):
    page.resize(width, 300)
    page.open(f"{CONCEPT}/index.html")
    page.tab.focus("[data-key=blind] .gap")
    while page.get_texts(":focus") != ["best"]:
        page.tab.keyboard.press("Shift+Tab")
        (focused,), (header,) = page.get_boxes(":focus"), page.get_boxes(".board thead")
        assert focused["top"] >= max(header["bottom"], 0)


@in_chromium_only
def test_types_with_few_rows_get_a_count_in_place_of_columns(page):
    page.open(f"{SCENES}/index.html")
    page.assert_texts("#omitted-types", "Not shown: 3 types of at most 7 rows, which the CSV and JSON have.")
    page.assert_texts("[data-column=verb]")
    assert "accuracy_verb" in get_export(page, "csv")
    page.open(f"{CONCEPT}/index.html")
    page.assert_texts("[data-column=verb]", "verb 40 rows")
    page.assert_texts("#omitted-types")


@in_chromium_only
def test_shading_is_explained_only_where_a_row_is_shaded(page):
    for board, is_shaded in {CONCEPT: True, ROLES: False}.items():
        page.open(f"{board}/index.html")
        assert bool(page.get_texts(".board .top")) == is_shaded
        assert ("Shaded" in " ".join(page.get_texts("main"))) == is_shaded
