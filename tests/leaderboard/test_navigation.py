"""What the pages share: the view state in the URL, history, loading and the skip link."""

import pytest

from tests.leaderboard.browser import in_chromium_only, wait_until
from tests.leaderboard.views import CONCEPT, SCENES, WEAK_TITLE


def test_back_and_the_tabs_keep_the_pair(page):
    page.open(f"{CONCEPT}/compare.html#a=close&b=weak")
    page.set_field("b", "best")
    page.assert_contains_text("#message", "cannot separate close from best")
    page.evaluate("history.back()")
    page.assert_contains_text("#message", f"close is ahead of {WEAK_TITLE}")
    for tab in ("failures", "index", "dataset", "compare"):
        page.follow_link(f".tabs a[href*='{tab}.html']")
    page.assert_contains_text("#message", f"close is ahead of {WEAK_TITLE}")


def test_a_url_with_an_unknown_entry_gets_a_notice_and_no_other_comparison(page):
    page.open(f"{CONCEPT}/compare.html#a=../../gone&b=best")
    page.assert_texts("#notice", "This table has no entry “../../gone”, which the URL names.")
    page.assert_texts("#view")
    page.set_field("a", "close")
    page.assert_contains_text("#message", "cannot separate close from best")
    page.assert_texts("#notice")
    page.open(f"{CONCEPT}/failures.html#type=gone")
    page.assert_contains_text("#notice", "no type “gone”")
    page.assert_texts("#message", "12 of 120 rows.")


@pytest.mark.parametrize("view", ["compare.html", "failures.html"])
def test_old_scores_are_hidden_while_scores_load_and_after_they_fail(browser, server, view):
    browser.root = server.root
    browser.open(f"{CONCEPT}/{view}")
    wait_until(lambda: len(browser.get_texts("#view")), 1)
    server.release.clear()
    server.blocked_files.add("weak.js")
    try:
        browser.set_field("a", "weak")
        browser.assert_texts("#message", "Loading…")
        browser.assert_texts("#view")
        server.release.set()
        browser.assert_contains_text("#message", "scores/weak.js could not be loaded")
        browser.assert_texts("#view")
    finally:
        server.release.set()
        server.blocked_files.clear()


@in_chromium_only
def test_another_benchmark_keeps_the_chosen_pair_or_names_the_entry_that_it_lacks(page):
    page.open(f"{SCENES}/compare.html")
    page.set_field("a", "close")
    page.set_field("b", "best")
    page.follow_link(f".pills a[href*='{CONCEPT}/']")
    page.assert_contains_text("#message", "cannot separate close from best")
    page.set_field("b", "border")
    page.follow_link(f".pills a[href*='{SCENES}/']")
    page.assert_contains_text("#notice", "This table has no entry “border”")


@in_chromium_only
def test_another_benchmark_opens_on_its_own_pair_if_none_was_chosen(page):
    page.open(f"{SCENES}/compare.html")
    page.assert_contains_text("#message", "tuned")
    page.follow_link(f".pills a[href*='{CONCEPT}/']")
    page.assert_contains_text("#message", "cannot separate best from close")


@in_chromium_only
def test_a_search_after_back_keeps_the_history_entry_of_the_filter(page):
    page.open(f"{CONCEPT}/failures.html")
    page.set_field("type", "verb")
    for _ in range(2):
        page.set_field("search", "ride")
        page.assert_texts("#message", "1 of 120 rows.")
        page.evaluate("history.back()")
        page.assert_texts("#message", "4 of 120 rows.")


@in_chromium_only
@pytest.mark.parametrize(
    ("view", "control"),
    [("index.html#sort=cost", "search"), ("compare.html#a=close", "a"), ("failures.html#type=verb", "a")],
)
def test_the_skip_link_leads_to_the_first_control_and_keeps_the_view(page, view, control):
    page.open(f"{CONCEPT}/{view}")
    page.tab.keyboard.press("Tab")
    page.assert_texts(":focus", "Skip to the content")
    assert page.get_boxes(":focus")[0]["top"] >= 0
    page.tab.keyboard.press("Enter")
    page.tab.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.name") == control
    assert page.tab.url.endswith(view)
