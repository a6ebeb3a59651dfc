"""The failure browser."""

from tests.leaderboard.browser import in_chromium_only, wait_until
from tests.leaderboard.views import COCO, CONCEPT, ROLES, SCENES, get_visible_rows


def test_search_matches_complete_words_and_their_inflections_in_any_order(page):
    page.open(f"{CONCEPT}/failures.html")
    words = {"man": [1], "CAR": [3], "horse riding": [1], "ride": [1], "carry": [2], "carr": [], "constructor": []}
    for search, rows in (words | {"1002": [2], "002": []}).items():
        page.set_field("search", search)
        page.assert_texts("#message", f"{len(rows)} of 120 rows.")
        assert get_visible_rows(page) == rows


def test_failures_are_paged_and_filtered_by_how_many_entries_miss_them(page, site):
    page.open(f"{CONCEPT}/failures.html#a=weak&order=rows")
    page.assert_texts("#message", "62 of 120 rows.")
    page.click("#more")
    page.click("#more")
    assert get_visible_rows(page) == sorted(site.wrong_rows["weak"])
    page.assert_texts("#more")
    page.set_field("missed", "4")
    wait_until(lambda: get_visible_rows(page), [6, 8, 10])
    page.assert_texts(".card .mark", *["missed by 4 of 4"] * 3)


def test_a_card_names_its_entries_and_explains_and_enlarges_its_images(page):
    page.open(f"{CONCEPT}/failures.html#a=best&b=close&clean=false")
    page.assert_texts(".card .sentence", "A man is riding a horse.")
    page.assert_texts(".scores", "best wrong 0.2500 0.5000", "close right 0.7500 0.2500")
    false_caption = "False image Shows: dog, sit Model-labelled: true, then unclear"
    page.assert_texts(".card figcaption", "True image Model-labelled: true", false_caption)
    page.click(".enlarge")
    wait_until(lambda: page.evaluate_all("dialog img", "e.naturalWidth === 512 && e.width > 512"), [True])


def test_every_kind_of_task_shows_its_failures(page):
    page.open(f"{COCO}/failures.html")
    page.assert_texts(".card :is(.sentence, .value)", "sentence 1 caption", "rank 3")
    page.set_field("direction", "image_to_text")
    page.assert_texts(".card :is(.sentence, .value)", "sentence 2 caption", "sentence 3 caption", "rank 5")
    page.open(f"{ROLES}/failures.html#search=963-passive")
    page.assert_texts(".card .sentence small:first-child", "True caption 1", "True caption 2", "False caption 3")
    assert page.evaluate_all(".value", "[e.innerText, e.classList[1]]") == [
        ["3.000", "right"],
        ["1.000", "of-true"],
        ["2.000", "wrong"],
    ]
    page.open(f"{SCENES}/failures.html#a=best&search=row-1")
    page.assert_texts(".card :is(.sentence, .value)", "sentence 1 caption_1", "1.000", "2.000")


@in_chromium_only
def test_a_link_shows_the_matches_of_a_search_that_the_filters_hide(page):
    page.open(f"{CONCEPT}/failures.html#a=close&type=object")
    page.assert_texts("#message", "4 of 120 rows.")
    page.assert_texts("#hidden-matches")
    page.set_field("search", "ride")
    page.assert_texts("#hidden-matches", "Show 1 more that the filters hide.")
    page.click("#hidden-matches")
    page.assert_texts(".card :is(.sentence, .scores p)", "A man is riding a horse.", "close right")
    page.assert_texts("#hidden-matches")


@in_chromium_only
def test_a_card_says_why_the_clean_set_excludes_its_row(page):
    page.open(f"{CONCEPT}/failures.html#show=all&clean=false&order=rows")
    page.assert_texts(
        ".card .mark.warn",
        "not in the clean set: not both looks call the sentence false of the negative",
        "not in the clean set: repeats an earlier row",
    )


@in_chromium_only
def test_show_more_focuses_the_first_new_card_and_a_reload_keeps_the_position(page):
    page.open(f"{CONCEPT}/failures.html#show=all&order=rows")
    page.tab.press("#more", "Enter")
    page.tab.keyboard.press("Tab")
    page.assert_texts(".card:focus-within .id", "subject · 1024")
    offset = page.evaluate("(scrollBy(0, 900), scrollY)")
    page.tab.reload()
    wait_until(lambda: get_visible_rows(page), list(range(48)))
    wait_until(lambda: page.evaluate("scrollY"), offset)
    page.set_field("type", "verb")
    wait_until(lambda: len(get_visible_rows(page)), 24)


@in_chromium_only
def test_on_a_phone_a_card_is_on_the_first_screen_and_the_filters_open(page):
    page.resize(390, 660)
    for board in (COCO, CONCEPT):
        page.open(f"{board}/failures.html")
        page.assert_contains_text("#message", " of ")
        assert page.get_boxes(".card")[0]["top"] < 500
    page.click(".filters summary")
    page.tab.select_option("[name=type]", "verb")
    page.assert_texts("#message", "4 of 120 rows.")


@in_chromium_only
def test_back_or_the_button_closes_an_enlarged_image_and_keeps_the_filter(page):
    page.open(f"{CONCEPT}/failures.html")
    page.set_field("type", "verb")
    for close_image in (lambda: page.evaluate("history.back()"), lambda: page.click("dialog button")):
        page.click(".enlarge")
        page.assert_texts("dialog button", "Close")
        close_image()
        page.assert_texts("dialog")
        wait_until(lambda: page.evaluate("history.state"), None)
        page.assert_texts("#message", "4 of 120 rows.")
    page.evaluate("history.back()")
    page.assert_texts("#message", "12 of 120 rows.")
