"""The page of a dataset."""

import pytest

from tests.leaderboard.browser import in_chromium_only


@in_chromium_only
@pytest.mark.parametrize(("name", "options"), [("lava", " --source DIR"), ("svo-probes", "")])
def test_the_build_command_has_source_only_if_the_builder_needs_it(page, name, options):
    page.open(f"datasets/{name}.html")
    page.assert_contains_text("pre", f"conceptbench build {name}{options} conceptbench run")
