import csv
import hashlib
import random
import subprocess
import sys
import threading
import time

import pytest

from datasets_build.builders import build_dataset, build_draft, svo_probes
from datasets_build.builders.upstream import parse_triplets
from datasets_build.download import downloader
from datasets_build.storage.reader import read_manifest, read_split
from datasets_build.utils.errors import CorruptFileError, InvalidFileError, NotFoundError
from tests.loopback import make_jpeg, run_server
from tests.upstream_files import make_svo_record, run_command, write_csv, write_files


def write_source(tmp_path, records):
    """Write `records` as an SVO-Probes table under `tmp_path`, and return its directory."""
    return write_csv(tmp_path / "source/svo_probes.csv", records).parent


def test_each_dropped_row_is_listed_with_its_reason(web, tmp_path):
    web.files = {f"/{n}": make_jpeg(n) for n in (1, 2)} | {f"/{n}": make_jpeg("placeholder") for n in (6, 7, 8)}
    web.files |= {"/4": b"<html>Moved</html>", "/5": make_jpeg(5)[:-200], "/9": make_jpeg(1)}
    web.files["/10"] = make_jpeg(10, (1, 1))
    records = [make_svo_record(web.url, 1, n) for n in (2, *range(2, 11))] + [
        make_svo_record(web.url, 11, 1, "110"),
        make_svo_record(web.url, 12, 1, "000"),
    ]
    dataset_dir = build_dataset("svo-probes", tmp_path, write_source(tmp_path, records))
    assert [row.reason for row in read_manifest(dataset_dir).dropped] == [
        "neg_image: dead link (HTTP 404)",
        "neg_image: not a picture",
        "neg_image: cannot be decoded",
        *["neg_image: placeholder picture"] * 3,
        "the two pictures are the same",
        "neg_image: placeholder picture",
        "several negative types",
        "no negative type",
    ]
    split = read_split(dataset_dir)
    first, duplicate = split.rows
    assert (first.type, first.captions[0].triplet, duplicate.id) == (
        "subject",
        ("heron", "wade", "pond"),
        f"{first.id}-2",
    )
    assert (split.info.subset, split.full_rows) == (True, 36_841)
    assert len(web.requests) == 10


def test_refused_and_throttled_links_are_reported_apart_from_dead_ones_and_retried(web, tmp_path, caplog):
    web.files = {"/1": make_jpeg(1), "/2": make_jpeg(2), "/4": (403,)}
    with run_server(lambda request: (429, b"", {"Retry-After": "86400"})) as throttling_server:
        records = [make_svo_record(web.url, 1, negative) for negative in range(2, 6)]
        records[-1]["neg_url"] = f"{throttling_server.url}/5"
        source = write_source(tmp_path, records)
        dropped = read_manifest(build_dataset("svo-probes", tmp_path, source)).dropped
        assert [row.reason.removeprefix("neg_image: ") for row in dropped] == [
            "dead link (HTTP 404)",
            "refused by its host (HTTP 403)",
            "throttled by its host: try again later",
        ]
        assert svo_probes.count_throttled_rows(dropped) == 1
        assert "CONCEPTBENCH_CONTACT" in caplog.text
        throttling_server.respond = lambda request: make_jpeg(5)
        web.files["/4"] = make_jpeg(4)
        assert len(read_split(build_dataset("svo-probes", tmp_path, source)).rows) == 3


def test_local_images_prevent_downloads_and_row_ids_are_independent_of_other_rows(web, tmp_path):
    records = [
        make_svo_record(web.url, 1, 4),
        make_svo_record(web.url, 1, 2, "010"),
        make_svo_record(web.url, 2, 3, "001"),
    ]
    source = write_files(write_source(tmp_path, records), {f"images/{n}.jpg": make_jpeg(n) for n in (1, 2, 3)})
    draft = build_draft("svo-probes", source, tmp_path)
    assert [row.type for row in draft.rows] == ["verb", "object"] and not web.requests
    assert [row.reason for row in draft.dropped] == ["neg_image: not in the source folder"]
    assert build_draft("svo-probes", write_source(tmp_path, records[2:]), tmp_path).rows == draft.rows[1:]


def test_the_full_table_keeps_its_version_whichever_links_are_dead(web, tmp_path, monkeypatch):
    table = write_csv(tmp_path / "t.csv", [make_svo_record(web.url, 1, 2), make_svo_record(web.url, 1, 3)]).read_bytes()
    monkeypatch.setattr(svo_probes, "TABLE_URLS", (f"{web.url}/table",))
    monkeypatch.setattr(
        svo_probes, "TABLE_GIT_BLOB_HASH", hashlib.sha1(f"blob {len(table)}\0".encode() + table).hexdigest()
    )
    splits = []
    for alive in (2, 3):
        web.files = {"/table": table, "/1": make_jpeg(1), f"/{alive}": make_jpeg(alive)}
        splits.append(read_split(build_dataset("svo-probes", tmp_path / str(alive))))
    assert [(s.info, len(s.rows), s.full_rows) for s in splits] == [(svo_probes.INFO, 1, 2)] * 2
    assert splits[0].fingerprint != splits[1].fingerprint


@pytest.mark.parametrize(("image_count", "is_subset"), [(2, True), (3, True), (4, False)])
def test_the_full_table_with_under_half_of_its_rows_is_a_subset(web, tmp_path, monkeypatch, image_count, is_subset):
    source = write_source(tmp_path, [make_svo_record(web.url, 1, negative) for negative in range(2, 8)])
    write_files(source, {f"images/{index}.jpg": make_jpeg(index) for index in range(1, image_count + 1)})
    monkeypatch.setattr(svo_probes, "TABLE_GIT_BLOB_HASH", svo_probes.compute_git_blob_hash(source / svo_probes.TABLE))
    draft = build_draft("svo-probes", source, tmp_path)
    assert (len(draft.rows), draft.info.subset) == (image_count - 1, is_subset)


def test_a_rebuild_keeps_images_whose_links_are_now_dead(web, tmp_path):
    source = write_source(tmp_path, [make_svo_record(web.url, 1, 2), make_svo_record(web.url, 1, 3)])
    with pytest.raises(NotFoundError, match=r"(?s)--source.*2 rows: pos_image: dead link"):
        build_dataset("svo-probes", tmp_path, source)
    web.files = {"/1": make_jpeg(1), "/2": make_jpeg(2)}
    assert len(read_split(build_dataset("svo-probes", tmp_path, source)).rows) == 1
    web.files = {"/3": make_jpeg(3)}
    assert len(read_split(build_dataset("svo-probes", tmp_path, source)).rows) == 2


def test_a_killed_build_resumes(web, tmp_path):
    source, killed = write_source(tmp_path, [make_svo_record(web.url, n, n + 1) for n in range(9)]), threading.Event()
    web.files = {f"/{n}": make_jpeg(n) for n in range(9)}

    def send_partial_body_and_stall(request):
        request.reply(200, b"half", {"Content-Length": 99})
        killed.wait(30)

    web.files["/9"] = send_partial_body_and_stall
    with subprocess.Popen(
        [sys.executable, "-m", "datasets_build", "svo-probes", "--source", source, "--data", tmp_path]
    ) as process:
        while process.poll() is None and not (
            "/9" in web.requests and len(list(tmp_path.glob(".svo-probes.partial/images/" + "?" * 32))) == 9
        ):
            time.sleep(0.02)
        process.kill()
    killed.set()
    assert not (tmp_path / "svo-probes").exists()
    web.files["/9"], web.requests = make_jpeg(9), []
    resumed = read_split(build_dataset("svo-probes", tmp_path, source))
    assert web.requests == ["/9"]
    assert resumed.fingerprint == read_split(build_dataset("svo-probes", tmp_path / "fresh", source)).fingerprint


def test_a_list_of_ids_makes_a_separately_named_dataset(web, tmp_path):
    web.files = {f"/{n}": make_jpeg(n) for n in range(3)}
    dataset_dir = build_dataset(
        "svo-probes", tmp_path, write_source(tmp_path, [make_svo_record(web.url, n, n + 1) for n in range(3)])
    )
    (kept, other), [dead] = read_split(dataset_dir).rows, read_manifest(dataset_dir).dropped
    (keep := tmp_path / "keep.txt").write_text(f"{kept.id}\r\n\r\n{dead.id}\r\n", encoding="utf-8-sig")
    run_command("svo-probes", "--keep", keep, "--data", tmp_path)
    localized = read_split(tmp_path / "svo-probes-localized")
    assert (localized.info.name, [row.id for row in localized.rows]) == ("svo-probes-localized", [kept.id])
    assert [row.id for row in read_manifest(tmp_path / "svo-probes-localized").dropped] == [dead.id, other.id]
    assert len(read_split(dataset_dir).rows) == 2
    keep.write_text("17\n")
    with pytest.raises(InvalidFileError, match=r"(?s)keep\.txt.*17"):
        run_command("svo-probes", "--keep", keep, "--data", tmp_path)


def test_triplets_are_parsed_from_every_python_repr():
    rng = random.Random(0)
    for _ in range(200):
        triplets = [
            tuple(rng.choices(["elk", "next to", "men's room", "x-ray"], k=3)) for _ in range(rng.randint(1, 4))
        ]
        assert parse_triplets(str([",".join(triplet) for triplet in triplets])) == triplets
        assert parse_triplets(str(triplets[0])) == parse_triplets(",".join(triplets[0])) == triplets[:1]


def test_every_real_row_is_kept_or_dropped_with_an_unreliable_server(real_data, web, tmp_path, monkeypatch):
    monkeypatch.setattr(downloader, "DEFAULT_CONFIG", downloader.DownloadConfig(max_attempts=1, read_timeout=3))
    with (real_data / "svo-probes/svo_probes.csv").open(encoding="utf-8", newline="") as file:
        records = list(csv.DictReader(file))
    error_responses = {0: (404,), 1: b"<html>Sorry</html>", 2: make_jpeg("placeholder")}
    stalled, expected = int(records[0]["pos_image_id"]), 0
    for record in records:
        ids = int(record["pos_image_id"]), int(record["neg_image_id"])
        record["pos_url"], record["neg_url"] = (f"{web.url}/{n}" for n in ids)
        web.files |= {f"/{n}": error_responses.get(n % 20) or make_jpeg(n) for n in ids if f"/{n}" not in web.files}
        expected += ids[0] != ids[1] and not any(n % 20 in error_responses or n == stalled for n in ids)
    web.files[f"/{stalled}"] = lambda request: time.sleep(5)
    draft = build_draft("svo-probes", write_source(tmp_path, records), tmp_path / "work")
    assert len(draft.rows) == expected
    assert len({row.id for row in [*draft.rows, *draft.dropped]}) == len(records) == 8_984
    reasons = {"dead link (HTTP 404)", "dead link (timed out)", "not a picture", "placeholder picture"}
    assert {row.reason.split(": ")[-1] for row in draft.dropped} >= reasons


def test_a_rebuild_keeps_the_other_images_if_one_file_is_missing(web, tmp_path):
    web.files = {f"/{n}": make_jpeg(n) for n in range(4)}
    source = write_source(tmp_path, [make_svo_record(web.url, 0, 1), make_svo_record(web.url, 2, 3)])
    first, second = read_split(dataset_dir := build_dataset("svo-probes", tmp_path, source)).rows
    first.images[0].path.unlink()
    web.files, web.requests = {}, []
    assert [row.id for row in read_split(build_dataset("svo-probes", tmp_path, source)).rows] == [second.id]
    assert web.requests == ["/0"]
    (dataset_dir / "test/metadata.parquet").write_bytes(b"damaged")
    with pytest.raises(CorruptFileError, match=r"metadata\.parquet"):
        build_dataset("svo-probes", tmp_path, source)
    assert all(image.path.is_file() for image in second.images)
