"""A LAVA source directory with real annotations and placeholder stills. Its scores are meaningless."""

import hashlib
import json
import shutil

from PIL import Image


def write_placeholder_source(annotations, directory, size=(48, 32)):
    """Copy `lava.json` and its trees from `annotations` into `directory`, and draw a distinct image per still."""
    (directory / "images").mkdir(parents=True)
    for name in ("lava.json", "sentencetoparse.org"):
        if (annotations / name).exists():
            shutil.copyfile(annotations / name, directory / name)
    records = json.loads((directory / "lava.json").read_text())
    for still in {record["visualFilename"] for record in records if "visualFilename" in record}:
        tiles = Image.frombytes("RGB", (4, 4), hashlib.shake_128(still.encode()).digest(48))
        tiles.resize(size, Image.Resampling.NEAREST).save(directory / "images" / f"{still}.png")
    return directory
