"""Renders the sheets from which photographs are labelled: four to a sheet, each with its id and rulers in percent.

python -m scripts.annotation.sheets OUTPUT_DIRECTORY PHOTOGRAPH...
"""

import argparse
from itertools import batched
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

from datasets_build.schema.images import load_image

TILE_SIZE = (610, 480)
MARGIN = 20  # for the rulers
FONT = ImageFont.load_default(13)
TITLE_FONT = ImageFont.load_default(17)


def render_tile(path):
    """Return the photograph at `path` with rulers, a dot at every 10% of its size, and its file stem below."""
    photograph = ImageOps.contain(load_image(path), (TILE_SIZE[0] - 2 * MARGIN, TILE_SIZE[1] - 2 * MARGIN - 4))
    tile = Image.new("RGB", TILE_SIZE, "white")
    tile.paste(photograph, (MARGIN + 4, MARGIN))
    draw = ImageDraw.Draw(tile)
    columns = [MARGIN + 4 + photograph.width * step / 10 for step in range(11)]
    rows = [MARGIN + photograph.height * step / 10 for step in range(11)]
    for step, (x, y) in enumerate(zip(columns, rows, strict=True)):
        draw.text((x, MARGIN - 3), str(10 * step), "black", FONT, anchor="ms")
        draw.text((MARGIN + 2, y), str(10 * step), "black", FONT, anchor="rm")
        for dot_y in rows:
            draw.circle((x, dot_y), 2, fill="yellow", outline="black")
    draw.text((MARGIN + 4, rows[-1] + 4), path.stem, "blue", TITLE_FONT)
    return tile


def write_sheets(paths, output_directory):
    """Write the photographs at `paths` as numbered sheets in `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    width, height = TILE_SIZE
    for sheet_index, batch in enumerate(batched(paths, 4, strict=False)):
        sheet = Image.new("RGB", (2 * width, 2 * height), "white")
        for index, path in enumerate(batch):
            sheet.paste(render_tile(path), (index % 2 * width, index // 2 * height))
        sheet.save(output_directory / f"{sheet_index:03}.png", compress_level=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("photographs", type=Path, nargs="+")
    options = parser.parse_args()
    write_sheets(options.photographs, options.output_directory)
