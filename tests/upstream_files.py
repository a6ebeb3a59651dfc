"""Synthetic files in the upstream formats, and a helper that runs `python -m datasets_build` on them."""

import csv
import io
import json
import tarfile
import zipfile

from typer.testing import CliRunner

from datasets_build.__main__ import app
from tests.loopback import make_jpeg

DRIVE_QUOTA_PAGE = b"<!DOCTYPE html><html><head><title>Google Drive - Quota exceeded</title></head></html>"


def run_command(*arguments):
    """Run the `datasets_build` CLI with `arguments` in this process, and assert that it succeeds."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def write_files(directory, files):
    """Write `files`, a mapping from relative path to bytes or a JSON value, into `directory` and return it."""
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(to_bytes(content))
    return directory


def to_bytes(content):
    """Return `content` unchanged if it is bytes, and otherwise encoded as JSON."""
    return content if isinstance(content, bytes) else json.dumps(content).encode()


def make_zip(files):
    """Return the bytes of a zip archive of `files`, a mapping from member name to content."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, to_bytes(content))
    return buffer.getvalue()


def make_tar(files):
    """Return the bytes of a gzipped tar archive of `files`, a mapping from member name to bytes."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def write_csv(path, records):
    """Write the dicts in `records` as a CSV file at `path`, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(records[0]))
        writer.writeheader()
        writer.writerows(records)
    return path


def write_user_table(directory, row_count=3):
    """Write a choose-image table of `row_count` rows and its images into `directory`, and return the table's path."""
    write_files(directory, {f"{index}.jpg": make_jpeg(index) for index in range(row_count + 1)})
    records = [
        {
            "sentence": f"a heron wades {index} times",
            "pos_image": f"{index}.jpg",
            "neg_image": f"{index + 1}.jpg",
            "owner": "Ida",
        }
        for index in range(row_count)
    ]
    return write_csv(directory / "herons.csv", records)


def make_svo_record(host, positive, negative, flags="100", sentence="A heron wades in a pond."):
    """Return an SVO-Probes record for the image ids `positive` and `negative` on `host`. `flags` is S, V, O as 0/1."""
    record = {
        "sentence": sentence,
        "pos_triplet": "heron,wade,pond",
        "neg_triplet": "['elk,wade,pond', 'ox,wade,pond']",
    }
    record |= {"pos_url": f"{host}/{positive}", "neg_url": f"{host}/{negative}"}
    record |= {"pos_image_id": positive, "neg_image_id": negative}
    return record | {name: flag == "1" for name, flag in zip(("subj_neg", "verb_neg", "obj_neg"), flags, strict=True)}


def write_coco_source(directory, caption_counts=(4, 5, 7)):
    """Write a val2017 source into `directory`, with one image per element of `caption_counts`, and return it."""
    images = [{"id": image_id, "file_name": f"{image_id:012}.jpg"} for image_id in range(len(caption_counts))]
    annotations = [
        {"id": 100 * image_id + index, "image_id": image_id, "caption": f" Heron {image_id},  view {index}. \n"}
        for image_id, count in enumerate(caption_counts)
        for index in range(count)
    ]
    image_files = {f"val2017/{image['file_name']}": make_jpeg(image["id"]) for image in images}
    table = {"annotations/captions_val2017.json": {"images": images, "annotations": annotations}}
    return write_files(directory, table | image_files)
