"""Times ConceptBench and clip_benchmark as separate processes, on the same weights, precision and data.

    python -m scripts.timing.against_clip_benchmark SOURCES [--peer PYTHON] [--backbone RN50] [--work coco ...]

SOURCES holds `vg-concept/` and `coco/` (with `val2017/`, `annotations/` and `sugarcrepe/`), as the builders take them.
`--peer` is a Python that has clip_benchmark. The weights must be on disk; ConceptBench's cache starts empty.
"""

import argparse
import json
import os
import sys
import tempfile
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks import Result
from benchmarks.provenance import describe_hardware
from datasets_build.builders import build_dataset
from scripts.timing.processes import compile_checkout, measure_medians, measure_process, measure_run

BENCHMARKS = ["coco", "sugarcrepe", "vg-concept"]

# The peer has no vg-concept, so its evaluator is given the rows. Its "image_acc" is each caption choosing its image.
PEER_VG_CONCEPT_SCRIPT = """
import csv, json, random, sys, time, torch
from PIL import Image
from clip_benchmark.datasets.builder import image_captions_collate_fn
from clip_benchmark.metrics.image_caption_selection import evaluate
from clip_benchmark.models import load_clip

source, name, sample_size = sys.argv[1:]
all_rows = list(csv.DictReader(open(f"{source}/ComVG.csv")))
model, transform, tokenizer = load_clip("open_clip", name, "openai", None, "cpu")

class Sample(torch.utils.data.Dataset):
    rows = random.Random(0).sample(all_rows, min(int(sample_size), len(all_rows)))
    def __len__(self):
        return len(self.rows)
    def __getitem__(self, index):
        row = self.rows[index]
        images = [Image.open(f"{source}/images/{row[role]}.jpg") for role in ("pos_image_id", "neg_image_id")]
        return torch.stack([transform(image) for image in images]), [row["sentence"]]

loader = torch.utils.data.DataLoader(Sample(), batch_size=64, num_workers=4, collate_fn=image_captions_collate_fn)
start_time = time.perf_counter()
accuracy = evaluate(model.eval(), loader, tokenizer, "cpu", amp=False)["image_acc"]
seconds = time.perf_counter() - start_time
ids = [row["id"] for row in Sample.rows]
print(json.dumps({"accuracy": accuracy, "seconds": seconds, "ids": ids, "row_count": len(all_rows)}))
"""


def measure_peer_on_vg_concept(options):
    """Measure the peer on a sample of rows, and extrapolate its evaluator's time to all rows."""
    arguments = options.sources / "vg-concept", f"{options.backbone}-quickgelu", options.peer_rows
    run = measure_process(options.peer, "-c", PEER_VG_CONCEPT_SCRIPT, *arguments)
    report = json.loads(run.output)
    return replace(run, seconds=run.seconds + report["seconds"] * (report["row_count"] / len(report["ids"]) - 1))


def prepare_peer_command(benchmark, options, work_dir):
    """Link the files of `benchmark` into the peer's root, so that it downloads nothing, and return its command."""
    root = work_dir / "peer"
    coco_dir = options.sources / "coco"
    root.mkdir()
    for name in ("val2014", "val2017"):
        (root / name).symlink_to(coco_dir / "val2017")
    type_files = sorted((coco_dir / "sugarcrepe").glob("*.json"))
    for path in type_files:
        (root / path.name).symlink_to(path)
    command = [options.peer, "-m", "clip_benchmark.cli", "eval", "--model", f"{options.backbone}-quickgelu"]
    command += ["--pretrained", "openai", "--dataset_root", root, "--output", root / "out-{dataset}.json", "--no_amp"]
    if benchmark == "sugarcrepe":
        return [*command, "--dataset", *(f"sugar_crepe/{path.stem}" for path in type_files)]
    command += ["--annotation_file", coco_dir / "annotations/captions_val2017.json", "--recall_k", 1, 5, 10]
    return [*command, "--dataset", "mscoco_captions", "--task", "zeroshot_retrieval"]


def measure_conceptbench(dataset_dir, backbone, work_dir):
    """Measure `clip` on the CPU with an empty cache. The result is saved in `work_dir`."""
    with tempfile.TemporaryDirectory() as cache_dir:
        arguments = ["--adapter", "clip", "--backbone", backbone, "--benchmark", dataset_dir, "--device", "cpu"]
        return measure_run(*arguments, "--out", work_dir / "results", "--cache", cache_dir)


def iter_metrics(benchmark, peer_run, work_dir):
    """Yield each metric's name, the peer's value, ConceptBench's value, and its numbers of queries and of ties."""
    result = Result.load(next((work_dir / "results").glob("*.json")))
    if benchmark == "vg-concept":
        report = json.loads(peer_run.output)
        rows = result.evidence.rows
        positive, negative = rows.scores[[rows.id.index(row_id) for row_id in report["ids"]]].T
        yield "accuracy", report["accuracy"], (positive > negative).mean(), len(positive), (positive == negative).sum()
    elif benchmark == "sugarcrepe":
        for name, group in result.by_type.items():
            peer_metrics = json.loads((work_dir / f"peer/out-sugar_crepe_{name}.json").read_text())["metrics"]
            yield name, peer_metrics["text_acc"], group.metrics["accuracy"].value, group.n, group.ties
    else:
        peer_metrics = json.loads((work_dir / "peer/out-mscoco_captions.json").read_text())["metrics"]
        directions = ("image", "text_to_image", result.n), ("text", "image_to_text", result.counts["images"])
        for (modality, direction, query_count), k in product(directions, (1, 5, 10)):
            name = f"{direction}_recall@{k}"
            peer_value = peer_metrics[f"{modality}_retrieval_recall@{k}"]
            yield name, peer_value, result.metrics[name].value, query_count, result.ties


def compare_on_benchmark(benchmark, options, work_dir):
    """Print both tools' time and memory on `benchmark`, and whether their metrics agree."""
    is_vg_concept = benchmark == "vg-concept"
    dataset_dir = build_dataset(benchmark, work_dir, options.sources / ("vg-concept" if is_vg_concept else "coco"))
    if is_vg_concept:
        measure_peer = partial(measure_peer_on_vg_concept, options)
    else:
        measure_peer = partial(measure_process, *prepare_peer_command(benchmark, options, work_dir))
    run, peer_run = measure_medians(
        partial(measure_conceptbench, dataset_dir, options.backbone, work_dir), measure_peer
    )
    mismatches = {}
    for name, peer_value, value, query_count, tie_count in iter_metrics(benchmark, peer_run, work_dir):
        difference = round((peer_value - value) * query_count)
        if not 0 <= difference <= tie_count:  # the peer counts a tie as correct
            mismatches[name] = difference
    print(
        f"{benchmark} {options.backbone}: clip_benchmark {peer_run.seconds:.1f} s, {peer_run.peak_gigabytes:.1f} GB; "
        f"ConceptBench {run.seconds:.1f} s, {run.peak_gigabytes:.1f} GB; {peer_run.seconds / run.seconds:.1f}x; "
        + (f"differences in rows or queries: {mismatches}" if mismatches else "the metrics agree"),
        flush=True,
    )


def main():
    """Compare the two tools on each benchmark of `--work`."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sources", type=lambda path: Path(path).resolve())
    parser.add_argument("--peer", default=sys.executable)
    parser.add_argument("--peer-rows", type=int, default=256, help="the rows of vg-concept that the peer is timed on")
    parser.add_argument("--backbone", default="ViT-B-32")
    parser.add_argument("--work", nargs="+", choices=BENCHMARKS, default=BENCHMARKS)
    options = parser.parse_args()
    os.environ.update(HF_HUB_OFFLINE="1", CUDA_VISIBLE_DEVICES="")
    compile_checkout()
    print(describe_hardware("cpu"))
    for benchmark in options.work:
        with tempfile.TemporaryDirectory() as work_dir:
            compare_on_benchmark(benchmark, options, Path(work_dir))


if __name__ == "__main__":
    main()
