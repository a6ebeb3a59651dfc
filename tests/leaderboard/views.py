"""The paths of the shared site's boards, and what the tests of several pages read from them."""

from tests.leaderboard.factories import FORMULA, MARKUP

WEAK_TITLE = FORMULA + MARKUP
CONCEPT = "benchmarks/vg-concept-1-0-0-test"
COCO = "benchmarks/coco-240-1-0-0-test-subset"
SCENES = "benchmarks/scenes-ambiguous-1-0-0-test"
ROLES = "benchmarks/bla-roles-1-0-0-test"


def get_visible_rows(page):
    """Return the row index of each failure card of the synthetic vg-concept."""
    return [int(text.rpartition(" ")[2]) - 1000 for text in page.get_texts(".card .id")]
