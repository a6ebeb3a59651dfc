"""Takes the README's screenshot of the leaderboard's front page.

python -m scripts.screenshot [OUT.png]

It renders the site without datasets, so that no dataset image gets into the repository. It needs Chromium on PATH.
"""

import sys
import tempfile
from pathlib import Path

from leaderboard.site import render_site
from tests.leaderboard.browser import CHROMIUM, launch_chromium

WIDTH = 1280


def main(output_path="docs/images/leaderboard.png"):
    """Render the site, and save the top of its front page to `output_path`."""
    if not CHROMIUM:
        sys.exit("There is no Chromium on PATH.")
    with tempfile.TemporaryDirectory() as site, launch_chromium() as browser:
        render_site(Path(site), data_directory=Path(site), repository="")
        page = browser.new_page(viewport={"width": WIDTH, "height": 900}, device_scale_factor=1.25)
        page.goto(Path(site, "index.html").as_uri())
        page.add_style_tag(content=".hero .actions, #unbuilt { display: none }")
        top, end = (page.locator(selector).bounding_box() for selector in (".hero", "#answers"))
        clip = {"x": 0, "y": top["y"] - 20, "width": WIDTH, "height": end["y"] + end["height"] + 34 - top["y"]}
        page.screenshot(path=output_path, clip=clip, full_page=True)
    print(output_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
