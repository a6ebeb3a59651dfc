"""The head-to-head view."""

from benchmarks.comparison.comparisons import compare_results
from tests.leaderboard.browser import in_chromium_only, wait_until
from tests.leaderboard.views import CONCEPT, SCENES, WEAK_TITLE, get_visible_rows


def test_head_to_head_shows_the_compare_commands_gaps_with_verdicts_and_counts(page, site):
    page.open(f"{CONCEPT}/compare.html#a=weak&b=best")
    gap = compare_results([site.results["best"], site.results["weak"]])[0].lines[1].gaps["accuracy"]
    value, low, high = (f"{100 * number:+.2f}".replace("-", "−") for number in (gap.value, gap.low, gap.high))
    page.assert_texts(
        "#message", f"{WEAK_TITLE} is behind best: {value} points, with a 95% interval of {low} to {high}."
    )
    page.assert_texts(".conclusion", *["B ahead"] * 4)
    verbs = {name: {row for row in site.wrong_rows[name] if row % 3 == 1} for name in ("weak", "best")}
    counts = len(verbs["best"] - verbs["weak"]), len(verbs["weak"] - verbs["best"]), 0
    page.assert_texts("[data-type=verb] a", *map(str, counts))
    page.follow_link("[data-type=verb] [data-show=only-b]")
    wait_until(lambda: set(get_visible_rows(page)), verbs["weak"] - verbs["best"])


def test_a_level_gap_that_is_clear_when_tested_alone_says_why(page):
    page.open(f"{CONCEPT}/index.html")
    # Six losses and no win: the sign test gives 2 / 2⁶, and Holm doubles the second smallest of three.
    page.assert_contains_text("[data-key=border]", "level, p = 0.06")
    page.follow_link("[data-key=border] .gap")
    page.assert_contains_text("#message", "The table calls these two level (p = 0.06")
    page.assert_contains_text(
        "#message", "testing 3 entries against the leader. Tested alone (p = 0.031), border is behind best"
    )


def test_a_matchs_counts_agree_with_its_accuracy(page):
    page.open(f"{SCENES}/compare.html#a=best&b=close")
    page.assert_texts("#metrics tr[data-type=''] .a", "50.00")
    page.assert_texts(".counts span:last-child", "0 captions", "0 captions", "20 captions", "20 captions", "0 captions")


def test_head_to_head_counts_no_tie_for_the_other_entry(page):
    page.open(f"{SCENES}/compare.html#a=best&b=constant")
    page.assert_texts("#metrics tr[data-type=''] :is(.a, .b, .difference)", "+0.00", "50.00", "50.00")
    page.assert_texts(".counts span:last-child", *["0 captions"] * 4, "40 captions")
    page.follow_link(".counts [data-show=tied]")
    page.assert_texts("#message", "40 of 40 captions.")
    assert page.get_texts(".card .scores b")[1] == "tied"


def test_head_to_head_opens_on_entries_that_answer_differently(page):
    page.open(f"{CONCEPT}/compare.html")
    page.assert_contains_text("#message", "cannot separate best from close")
    page.open("benchmarks/vg-concept-1-0-0-test-2/compare.html")
    page.assert_texts("#message", "This table has only one entry.")


@in_chromium_only
def test_entries_that_agree_on_few_rows_get_a_wide_interval(page):
    page.open(f"{SCENES}/compare.html#a=best&b=close")
    # 20 rows share images in 10 pairs, so 1 - 0.025 ** (1 / 10) of such pairs could differ unobserved.
    page.assert_texts("#metrics tr[data-type=''] .interval", "−30.85 to +30.85")
