"""Factories of synthetic datasets, results and entries. No model produced these scores."""

import json
from datetime import UTC, datetime

import numpy as np
from PIL import Image

from benchmarks.predictions import (
    Predictions,
    QueryRanks,
    RowPredictions,
    ScoringRules,
    get_image_hashes,
    get_sentence_hashes,
)
from benchmarks.provenance import build_run_arguments
from benchmarks.results.declarations import parse_declarations
from benchmarks.results.result import Result
from benchmarks.results.schema import AdapterRecord, BenchmarkRecord, RunRecord
from benchmarks.summary import summarize
from datasets_build.schema import Caption, Draft, Row
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import DatasetInfo, TaskType
from datasets_build.storage.reader import read_split
from datasets_build.storage.writer import write_dataset
from submissions._tools.entry import VERIFIED_FILE, Verification, VerificationIndex, hash_result, load_entry

TYPES = ("subject", "verb", "object")
MARKUP = r"""</script></title>"'><b id=planted>{{ 7 * 7 }} \input{x} & 100%"""
FORMULA = "=SUM(A1)"
SCRIPT_LINK = "javascript:document.title='planted'"


def build_split(directory, count, shape=TaskType.CHOOSE_IMAGE, republish="everything", words="sentence", **options):
    """Build `directory/data/NAME` with `count` rows. Row pairs share images, and the first caption is markup.

    In `options`, `name` and `show_on_site` are manifest fields, and `change(row, index)` transforms each row.
    """
    directory.mkdir(exist_ok=True)
    images = [ImageRef.from_pixels(Image.new("RGB", (640, 480), (shade, 90, 90)), directory) for shade in range(count)]
    rows = [
        Row(
            f"row-{index}",
            tuple(
                Caption(f"{words} {index} {column}" if index else MARKUP + column) for column in shape.caption_columns
            ),
            tuple(images[index // 2 * 2 + offset] for offset in range(len(shape.image_columns))),
            TYPES[index % 3],
        )
        for index in range(count)
    ]
    rows = [options.get("change", lambda row, _: row)(row, index) for index, row in enumerate(rows)]
    fields = {"name": options.get("name", "made-up"), "show_on_site": options.get("show_on_site", True)}
    info = DatasetInfo(**fields, version="1.0.0", shape=shape, synthetic=True, republish=republish, description=words)
    return read_split(write_dataset(Draft(info, rows), directory / "data"))


def make_hashed_rows(count, image_count=40, caption_count=30):
    """Return the ids, types, image hashes and caption hashes of `count` choose-image rows."""
    rng = np.random.default_rng(0)
    return (
        [f"row-{index}" for index in range(count)],
        [TYPES[index % 3] for index in range(count)],
        [[f"{image:016x}" for image in rng.choice(image_count, 2, replace=False)] for _ in range(count)],
        [[f"s{rng.integers(caption_count):015x}"] for _ in range(count)],
    )


def get_row_columns(split):
    """Return the ids, types, image hashes and caption hashes of `split`."""
    rows = split.rows
    return (
        [row.id for row in rows],
        [row.type for row in rows],
        [*map(get_image_hashes, rows)],
        [*map(get_sentence_hashes, rows)],
    )


def make_scores(is_correct):
    """Return two scores per row, with the true candidate higher where `is_correct` is true."""
    return np.array([[0.75, 0.25] if correct else [0.25, 0.5] for correct in is_correct], np.float32)


def make_noisy_scores(count, skill, seed):
    """Return `count` rows of scores with mean margin `skill`. Row difficulty is shared, so that entries covary."""
    margin = skill + np.random.default_rng(0).normal(size=count) + np.random.default_rng(seed + 1).normal(0, 0.4, count)
    return np.stack([0.25 + 0.02 * margin, np.full(count, 0.25)], axis=1).astype(np.float32)


def make_queries(ids, above):
    """Return ranks for the queries `ids`, with `above` false candidates over each true match and no ties."""
    count = len(ids)
    counts = np.array(above), np.zeros(count, np.int64), np.ones(count, np.int64)
    return QueryRanks(ids, [[]] * count, [[]] * count, [[query_id] for query_id in ids], *counts)


def make_result(adapter, rows, scores, *, cost=10.0, settings=(), model=None, queries=None, true_count=(), **benchmark):
    """Return a result of `adapter` with `scores` on `rows`. `model` and `benchmark` override record fields."""
    ids, types, images, captions = rows
    protocol = benchmark.pop("protocol", ScoringRules())
    defaults = {
        "name": "made-up",
        "version": "1.0.0",
        "split": "test",
        "fingerprint": "f",
        "shape": TaskType.CHOOSE_IMAGE,
    }
    record = BenchmarkRecord(**defaults | {"synthetic": True} | benchmark)
    evidence = Predictions(
        record.shape,
        RowPredictions(ids, types, [None] * len(ids), images, captions, scores, true_count),
        queries or {},
        rules=protocol,
    )
    run = RunRecord(
        command=build_run_arguments(adapter, dict(settings), {"benchmark": record.name}),
        precision="fp32",
        device=None,
        hardware="a made-up processor",
        libraries={},
        finished=datetime(2020, 1, 1, tzinfo=UTC),
        seconds=cost,
        cpu_seconds=cost,
    )
    model = {"trained_on": ("laion",)} | (model or {})
    model.setdefault("weights", model.get("backbone"))
    declarations = parse_declarations(model["trained_on"])
    adapter_record = AdapterRecord(name=adapter, config=dict(settings), declarations=declarations, **model)
    return Result(**dict(summarize(evidence)), benchmark=record, adapter=adapter_record, run=run).with_evidence(
        evidence
    )


def write_entry(root, name, results, verified=True, **fields):
    """Write the entry `name` with `results` and metadata `fields` into `root`, and verify it if `verified`."""
    fields = {"title": name, "authors": ["Nobody"], "adapter": "adapter.py:Model", "training_data": "none"} | fields
    for result in results:
        result.save(root / name / "results")
    text = "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items())
    settings = results[0].adapter.config.items()
    text += "[settings]\n" + "".join(f"{json.dumps(key)} = {json.dumps(value)}\n" for key, value in settings)
    (root / name / "submission.toml").write_text(text, encoding="utf-8")
    (root / name / "adapter.py").write_text("raise SystemExit('rendering ran the code of an entry')\n")
    if verified:
        entry = load_entry(name, root)
        common_fields = {"code": entry.code_digest, "dataset": "f", "on": "2020-01-01", "release": "0", "hardware": "h"}
        verifications = {
            path.name: Verification(**common_fields, result=hash_result(path)) for path in entry.result_paths
        }
        (root / VERIFIED_FILE).write_text(
            VerificationIndex(entries=VerificationIndex.read(root).entries | {name: verifications}).model_dump_json()
        )
