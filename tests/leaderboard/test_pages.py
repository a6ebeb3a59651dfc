"""The content of the pages, in each browser, from a sub-path and from disk."""

from functools import partial

import pytest

from datasets_build.storage.reader import read_manifest
from tests.leaderboard.browser import ChromiumPage, wait_until
from tests.leaderboard.factories import MARKUP, SCRIPT_LINK
from tests.leaderboard.views import COCO, CONCEPT, ROLES, SCENES, WEAK_TITLE


def test_the_front_page_reports_the_leaders_consistently(page):
    page.open("index.html")
    # best misses 8 of the 80 subject and object rows, and 4 of the 40 verb rows. bla-roles answers no question.
    page.assert_texts(".answer b", "90.0%", "90.0%")
    things, action = page.get_texts(".finding")
    assert things.startswith("best leads with 90.0%. The lead is not clear: a paired test cannot separate it from")
    assert "But a blind control, blind, scores 100.0%." in action
    page.assert_texts("#questions-table .ranked-rows .name a", "best", "close", "border", WEAK_TITLE)
    page.assert_texts("#questions-table .contaminated-rows .name", "leaky contaminated")
    page.assert_texts("#questions-table .unverified-rows .name", "forged self-reported", "mine local")
    page.assert_texts("#questions-table .best-clean .score", "90.0 best", "90.0 best")
    page.assert_texts("#questions-table .best-blind .score", "0.0 blind", "100.0 blind")
    page.assert_texts("#models-table .best-blind .score", "33.3 blind", "not run", "not run")
    page.assert_texts("#models-table .chance .score", "50.0", "41.7", "25.0")  # bla-roles: half 1/2, and half 1/3
    page.assert_texts(".blind-note", "A blind control is clearly above chance on some types of vg-concept.")
    page.assert_contains_text(".caveat-note", "bla-roles: This dataset has a size shortcut")
    wait_until(lambda: page.evaluate_all(".sample img", "e.naturalWidth"), [512] * 4)
    page.assert_texts("#models-table thead .sorts", "Entry", "vg-concept", "bla-roles", "coco-240")
    page.assert_texts("#synthetic-table thead .sorts", "Entry", "scenes-ambiguous")


@pytest.mark.parametrize("link", [".question:nth-child(2) .answer a", "#questions-table th:nth-child(4) a"])
def test_a_front_page_figure_leads_to_the_ranking_of_its_own_rows(page, link):
    page.open("index.html")
    finding = page.get_texts(".finding")[1]
    page.follow_link(link)
    page.assert_texts(".verdict", finding.removesuffix("Ranking and tests").strip())
    page.assert_contains_text(".board thead", "accuracy 40 rows")
    page.assert_contains_text(".board [data-key=close]", "87.50")  # 88.33 on all rows


def test_a_table_shows_the_caveat_of_its_own_dataset(page):
    page.open(f"{ROLES}/index.html")
    page.assert_contains_text("#caveat", "size shortcut")
    page.open(f"{SCENES}/index.html")
    page.assert_texts("#caveat")


def test_a_table_lists_its_ranks_in_order_and_marks_as_level_what_its_sentence_names(page):
    page.open(f"{CONCEPT}/index.html")
    page.assert_contains_text(
        ".verdict",
        "best leads with 90.0%. The lead is not clear: a paired test cannot separate it from close and border.",
    )
    page.assert_texts(".ranked-rows .rank", "1", "2", "3", "4")
    page.assert_texts(".board [aria-sort=ascending]", "#")
    page.click("[name=top]")
    page.assert_texts(".board tbody .name a", "best", "close", "border", "blind")
    page.assert_texts(".board td small b", "level", "level")


def test_the_site_links_to_the_code_and_the_data(page, site):
    page.open("index.html")
    assert site.repository in page.evaluate_all(".masthead a", "e.href")
    page.follow_link(".hero .button")
    for line in (f"pip install git+{site.repository}", "class Adapter:", 'load_dataset("./bla-roles")', "@software{"):
        page.assert_contains_text("pre", line)
    assert f"{site.repository}/blob/HEAD/docs/submitting.md" in page.evaluate_all("main a", "e.href")
    for name in ("svo-probes", "lava"):
        page.open("datasets.html")
        page.follow_link(f"a[href$='/{name}.html']")
        page.assert_contains_text("main", f'load_dataset("./{name}")')


def test_an_entry_shows_its_ranks_and_the_benchmarks_not_run(page):
    page.open("entries/border.html")
    page.assert_contains_text("#glance tbody", "vg-concept 85.00")
    page.assert_contains_text("#glance tbody", "3 of 4 −5.00")
    page.assert_texts("#not-run", "Not run: bla-roles, coco-240, scenes-ambiguous.")
    page.open("entries/best.html")
    page.assert_contains_text(".repeat pre", "conceptbench run --adapter clip --benchmark coco-240")
    assert page.evaluate("document.querySelector('main').offsetHeight") < 800


def test_an_entry_that_cannot_be_repeated_exactly_says_so(page):
    page.open("entries/tuned.html")
    page.assert_contains_text("#checkpoint", "Retraining will differ")
    page.assert_contains_text("#checkpoint pre", "conceptbench train clip-gcn")
    page.open("entries/few.html")
    page.assert_contains_text(".repeat", "The command may score other rows.")


def test_training_on_the_train_split_is_ranked_and_marked(page):
    page.open(f"{SCENES}/index.html")
    page.assert_contains_text(".verdict", "tuned (trained on its train split) leads with 100.0%. The lead is real")
    page.assert_texts(".ranked-rows .name", "tuned trained on its train split", "best", "close")


def test_exact_ties_share_the_lead_and_no_paper_stands_beside_a_subset(page):
    page.open(f"{COCO}/index.html")
    page.assert_texts(
        ".verdict", "best and close share the lead with 87.5%. The top-ranked entries are also the best clean ones."
    )
    page.assert_texts(".leader", "leader", "leader")
    page.assert_texts("#reported")


def test_measured_values_appear_beside_reported_ones(page):
    for view in (f"{CONCEPT}/index.html", "reported.html"):
        page.open(view)
        row = next(text for text in page.get_texts(".checks tr") if text.startswith("clip ViT-L-14 vg-concept"))
        assert " 74.35 90.00 " in row
        assert row.endswith("measured higher")


def test_a_dataset_shows_the_one_fingerprint_that_its_build_prints(page, site):
    page.open(f"{CONCEPT}/dataset.html")
    page.assert_texts("#fingerprint code", read_manifest(site.data / "vg-concept").fingerprint[:12])


def test_a_type_that_can_be_answered_blind_is_named_and_every_entry_has_every_type(page):
    page.open(f"{CONCEPT}/index.html#open=border")
    page.assert_texts("#shortcuts", "Some types can be answered blind: blind gets 100.0% on verb.")
    values = page.evaluate_all(".board tr[data-key]", "[...e.cells].slice(5, 8).map((cell) => cell.firstChild.data)")
    assert (len(values), values[0], values[-1]) == (9, ["90.0"] * 3, ["0.0", "100.0", "0.0"])


def test_roles_are_given_by_voice_and_kind_of_verb(page):
    page.open(f"{ROLES}/index.html")
    page.assert_contains_text("#parts-table thead", "active, other verbs 1 rows")
    assert page.evaluate_all("#parts-table [data-key=best] .score", "e.dataset.sort") == ["1.0", "1.0", "0.0", "0.0"]


def test_no_column_is_cut_on_a_laptop(page):
    for view in ("index.html", f"{CONCEPT}/index.html", f"{COCO}/index.html"):
        page.open(view)
        wait_until(lambda: set(page.evaluate_all(".scroll", "e.scrollWidth <= e.clientWidth + 1")), {True})


def test_on_a_phone_headings_stay_and_names_are_not_truncated(page):
    page.resize(390, 500)
    page.open(f"{CONCEPT}/index.html")
    wait_until(lambda: page.evaluate_all(".board", "e.parentElement.classList.contains('clipped')"), [True])
    page.evaluate(
        "document.querySelector('.board .control-rows tr[data-key] td:last-child').scrollIntoView({block: 'end'})"
    )
    for selector in ("thead .name", ".control-rows .name"):
        (box,) = page.evaluate_all(f".board {selector}", "e.getBoundingClientRect().toJSON()")
        assert min(box["top"], box["left"]) >= 0, selector
    assert set(page.evaluate_all(".name", "e.scrollWidth <= e.clientWidth")) == {True}
    assert page.get_texts("#cost .legend span") == ["1 best", "2 close", "3 border", f"4 {WEAK_TITLE}"]
    assert sorted(page.get_texts("#cost .number")) == ["1", "2", "3", "4"]


def test_on_a_phone_a_table_says_that_it_has_more_rows_until_its_last_is_in_view(page):
    page.resize(390, 400)
    page.open(f"{CONCEPT}/index.html")
    get_hint = partial(page.evaluate_all, ".board", "getComputedStyle(e.parentElement, '::after').content")
    wait_until(get_hint, ['"More rows ↓"'])
    page.evaluate("document.querySelector('.board').parentElement.scrollTo(0, 9999)")
    wait_until(get_hint, ["none"])


def test_on_a_phone_no_command_is_cut_short(page):
    page.resize(390, 700)
    for view in ("entries/best.html", "start.html", f"{CONCEPT}/dataset.html"):
        page.open(view)
        wait_until(lambda: set(page.evaluate_all("pre", "e.scrollWidth <= e.clientWidth")), {True})


def test_datasets_with_scores_come_first(page):
    page.open("datasets.html")
    assert page.get_texts("tbody th b")[:4] == ["vg-concept", "bla-roles", "coco-240", "scenes-ambiguous"]


def test_untrusted_text_is_escaped_and_no_page_overflows_a_phone(page):
    page.resize(360, 700)
    views = {
        "index.html": WEAK_TITLE,
        f"{CONCEPT}/index.html": WEAK_TITLE,
        f"{CONCEPT}/compare.html#a=weak": f"{WEAK_TITLE} is behind",
        f"{CONCEPT}/failures.html#a=weak&order=rows": MARKUP + "sentence",
        "entries/weak.html": SCRIPT_LINK,
    } | dict.fromkeys([f"{CONCEPT}/dataset.html", "datasets.html", "reported.html", "method.html", "start.html"], "")
    for view, text in views.items():
        page.open(view)
        page.assert_contains_text("main", text)
        assert page.evaluate("document.querySelector('#planted, [href^=javascript]')") is None, view
        wait_until(lambda: page.evaluate("document.documentElement.scrollWidth > innerWidth && location.href"), False)


def test_the_tables_read_without_javascript(browser, site):
    if not isinstance(browser, ChromiumPage):
        pytest.skip("only Chromium's scripts can be turned off from here")
    with browser.browser.new_context(java_script_enabled=False) as context:
        tab = context.new_page()
        tab.goto((site.board_directory / "index.html").as_uri())
        rows = [" ".join(text.split()) for text in tab.locator("tr[data-key]").all_inner_texts()]
        assert not tab.locator("form").is_visible()
    starts = [
        "1 best 90.00",
        "2 close 88.33",
        "3 border 85.00",
        "variant 99.17",
        f"4 {WEAK_TITLE} 48.33",
        "leaky contaminated 100",
    ]
    starts += ["forged self-reported 100.00", "mine local 66.67", "blind blind control 33.33"]
    assert [row[: len(start)] for row, start in zip(rows, starts, strict=True)] == starts
