"""What the pages say about blind controls on a benchmark without row types."""

from leaderboard.site import render_site
from tests.leaderboard.browser import in_chromium_only
from tests.leaderboard.factories import make_hashed_rows, make_result, make_scores, write_entry


@in_chromium_only
def test_the_front_page_names_the_strongest_blind_control_by_its_tie_adjusted_score(page, tmp_path):
    ids, _, images, sentences = make_hashed_rows(200, 400, 400)
    rows = ids, [None] * 200, images, sentences
    tying = make_scores([True] * 200)
    tying[80:] = 0.5  # 80 right and 120 ties: 40% accuracy, and 70% tie-adjusted
    scores = {"tying": tying, "random": make_scores(row < 90 for row in range(200))}
    for name in scores:
        write_entry(tmp_path, name, [make_result(name, rows, scores[name], synthetic=False)], control=True)
    write_entry(tmp_path, "model", [make_result("model", rows, scores["random"], synthetic=False)])
    render_site(tmp_path / "out", [], tmp_path, tmp_path)
    page.root = (tmp_path / "out").as_uri()
    page.open("index.html")
    page.assert_contains_text("#models-table tfoot", "Strongest blind control 70.0 tying")
    page.assert_contains_text(".blind-note", "made-up (tying, 70.0%; no ranked entry is higher).")
    page.follow_link(".blind-note a")
    page.assert_contains_text(".verdict", "But a blind control, tying, scores 70.0%.")
