"""Identifying one source image in two datasets."""

from dataclasses import replace
from pathlib import Path

from datasets_build.image_identity import count_seen_images, get_image_identifiers
from datasets_build.schema import Caption, Row, Split
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import DatasetInfo, TaskType


def make_split(name, files, **ids):
    """Return a one-row split of the dataset `name`, with the images `files` and the extra columns `ids`."""
    images = tuple(ImageRef(Path(file), f"bytes of {file}") for file in files)
    shape = TaskType.CHOOSE_IMAGE if len(files) == 2 else TaskType.RETRIEVE
    row = Row("0", (Caption("a dog"),), images, extra=ids)
    return Split(DatasetInfo(name=name, version="1.0.0", shape=shape), "test", (row,))


def test_an_image_is_identified_by_its_hash_or_its_visual_genome_id():
    mined = make_split("vg-mined", ["a.jpg", "b.jpg"], pos_image_id=7, neg_image_id=8)
    seen = set().union(*get_image_identifiers(mined).values())
    assert seen == {"bytes of a.jpg", "bytes of b.jpg", "visual-genome:7", "visual-genome:8"}
    assert count_seen_images(make_split("vg-concept", ["c.jpg", "d.jpg"], pos_image_id=9, neg_image_id=7), seen) == 1
    assert count_seen_images(make_split("bla-roles", ["c.jpg"], image_id=8), seen) == 1
    assert count_seen_images(make_split("custom", ["a.jpg", "VG_100K_2/8.jpg"]), seen) == 2


def test_ids_of_other_collections_are_not_visual_genome_ids():
    for name in ("coco", "svo-probes", "custom"):
        assert count_seen_images(make_split(name, ["7.jpg"], image_id=7), {"visual-genome:7"}) == 0


def test_a_crop_has_the_identity_of_its_source_image():
    uncropped = make_split("custom", ["a.jpg"])
    crop = replace(uncropped.rows[0], images=(uncropped.images[0].crop((0, 0, 4, 4)),))
    assert count_seen_images(replace(uncropped, rows=(crop,)), get_image_identifiers(uncropped)["bytes of a.jpg"]) == 1
