"""Times ConceptBench beside clip_benchmark, or beside another checkout, on full-size synthetic inputs.

    python -m scripts.timing.full_size SOURCES SCRATCH WORKLOAD... [--precision fp16] [--baseline CHECKOUT]

SOURCES holds `coco/val2017` (100 photographs), `coco/coco_karpathy_test.json`, `coco/sugarcrepe-full` and
`vg-concept/ComVG.csv`. Inputs are created once in SCRATCH. Each time is one whole process with an empty cache.
With --baseline, use an environment in which ConceptBench itself is not installed.
"""

import argparse
import json
import os
import sys
from contextlib import chdir
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from datasets_build.utils.packages import ROOT
from scripts.timing import synthetic_inputs
from scripts.timing.processes import compile_checkout, measure_process

SWEEP_SIZE = 10
# The architecture, the benchmarks and the number of checkpoints of each workload that clip_benchmark can run.
PEER_WORKLOADS = {
    "coco": ("ViT-B-32", ["coco"], 1),
    "coco-large": ("ViT-L-14", ["coco"], 1),
    "sugarcrepe": ("ViT-B-32", ["sugarcrepe"], 1),
    "sweep": ("ViT-B-32", ["coco", "sugarcrepe"], SWEEP_SIZE),
}
BASELINE_WORKLOADS = ["relationclip", "minimal-sweep", "main-thread"]
# Prints the CPU seconds of the main thread during a run.
MAIN_THREAD_PROGRAM = """
import runpy, time
start_time = time.thread_time()
try:
    runpy.run_module("benchmarks.run", run_name="__main__")
finally:
    print(time.thread_time() - start_time)
"""
IMPORT_PROGRAM = "import open_clip, torch; torch.cuda.is_available() and torch.zeros(1, device='cuda')"


def measure_python(*arguments, directory=ROOT):
    """Measure a Python process with `arguments`, started in `directory`."""
    with chdir(directory):
        return measure_process(sys.executable, *arguments)


def prepare_dataset(name, options):
    """Build the dataset `name` on synthetic images, unless it exists, and return its directory."""
    source_name = "vg-concept" if name == "vg-concept" else "coco"
    source_directory = options.scratch / f"{source_name}-source"
    if not source_directory.exists():
        write = synthetic_inputs.write_vg_concept if name == "vg-concept" else synthetic_inputs.write_coco
        write(options.sources, source_directory)
    if not (options.scratch / name).exists():
        arguments = ["-m", "datasets_build", name, "--source", source_directory, "--data", options.scratch]
        measure_python(*arguments, directory=options.baseline or ROOT)  # an older checkout cannot read a newer format
    return options.scratch / name


def prepare_checkpoints(architecture, options):
    """Return the paths of the random checkpoints of `architecture`, writing them if they do not exist."""
    directory = options.scratch / architecture
    if not directory.exists():
        synthetic_inputs.write_checkpoints(architecture, directory, SWEEP_SIZE if architecture == "ViT-B-32" else 1)
    return sorted(directory.iterdir())


def time_conceptbench(arguments, benchmarks, options, directory=ROOT, main_thread=False):
    """Return the wall seconds, or the `main_thread`'s CPU seconds, of a run from the checkout in `directory`."""
    for name in benchmarks:
        arguments = [*arguments, "--benchmark", prepare_dataset(name, options)]
    with TemporaryDirectory(dir=options.scratch) as cache_directory:
        arguments += ["--cache", cache_directory, "--out", options.scratch / "results"]
        program = ["-c", MAIN_THREAD_PROGRAM] if main_thread else ["-m", "benchmarks.run"]
        run = measure_python(*program, *arguments, "--precision", options.precision, directory=directory)
    return float(run.output.split()[-1]) if main_thread else run.seconds


def time_peer(architecture, benchmarks, checkpoints, worker_count, batch_size, options):
    """Return the seconds of one clip_benchmark process. Every file is in place, since it downloads missing ones."""
    source_directory = options.scratch / "coco-source"
    tables = sorted(source_directory.glob("sugarcrepe/*.json"))
    with TemporaryDirectory() as name:
        root = Path(name)
        for path in (*tables, source_directory / "val2017"):
            (root / path.name).symlink_to(path)
        (root / "val2014").symlink_to(source_directory / "val2017")
        (root / "coco_test_karpathy.json").symlink_to(source_directory / "captions_val2017.json")
        datasets = {"coco": ["mscoco_captions"], "sugarcrepe": [f"sugar_crepe/{path.stem}" for path in tables]}
        arguments = ["-m", "clip_benchmark.cli", "eval", "--model", f"{architecture}-quickgelu", "--pretrained"]
        arguments += [*checkpoints, "--dataset", *(dataset for key in benchmarks for dataset in datasets[key])]
        arguments += ["--dataset_root", root, "--output", root / "{dataset}-{pretrained}.out", "--recall_k", 1, 5, 10]
        arguments += ["--num_workers", worker_count, "--batch_size", batch_size]
        return measure_python(*arguments, *(["--no_amp"] if options.precision == "fp32" else [])).seconds


def compare_with_peer(workload, import_seconds, options):
    """Return the timings of a workload in `PEER_WORKLOADS`, with the peer at each requested setting."""
    architecture, benchmarks, checkpoint_count = PEER_WORKLOADS[workload]
    checkpoints = prepare_checkpoints(architecture, options)[:checkpoint_count]
    arguments = ["--adapter", "clip"]
    for path in checkpoints:
        arguments += ["--backbone", f"{architecture}:openai+quickgelu@{path}"]
    timings = {"conceptbench": time_conceptbench(arguments, benchmarks, options)}
    timed_checkpoints = checkpoints[: options.peer_checkpoints]
    for worker_count, batch_size in product(options.peer_workers, options.peer_batch_sizes):
        seconds = time_peer(architecture, benchmarks, timed_checkpoints, worker_count, batch_size, options)
        label = f"clip_benchmark, {worker_count} workers, batch size {batch_size}"
        if timed_checkpoints != checkpoints:
            label += f", scaled from {len(timed_checkpoints)} checkpoints"
            seconds = import_seconds + (seconds - import_seconds) * len(checkpoints) / len(timed_checkpoints)
        timings[label] = seconds
    return timings


def compare_with_baseline(workload, options):
    """Return the timings of a workload in `BASELINE_WORKLOADS`, here and in the `--baseline` checkout."""
    main_thread = workload == "main-thread"
    model_directory = options.scratch / workload
    if workload == "relationclip":
        if not model_directory.exists():
            synthetic_inputs.write_siglip(model_directory)
        backbone = f"ViT-B-32:openai+quickgelu@{prepare_checkpoints('ViT-B-32', options)[0]}"
        arguments = ["--adapter", "relationclip", "--backbone", backbone, "--set", f"localizer=dense:{model_directory}"]
        arguments += ["--set", "threshold=0"]  # random weights would find nothing, and so make no sub-image
        benchmarks = ["vg-concept"]
    elif main_thread:
        arguments = ["--adapter", f"{Path(__file__).with_name('null_adapter.py')}:NullAdapter"]
        benchmarks = ["coco"]
    else:
        if not model_directory.exists():
            synthetic_inputs.write_minimal_models(model_directory, SWEEP_SIZE)
        arguments = ["--adapter", "clip", "--backbone", f"local-dir:{model_directory}/epoch_*"]
        benchmarks = ["coco", "sugarcrepe"]
    checkouts = {"conceptbench": ROOT} | ({"baseline": options.baseline} if options.baseline else {})
    return {
        label: time_conceptbench(arguments, benchmarks, options, path, main_thread) for label, path in checkouts.items()
    }


def parse_options():
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sources", type=lambda path: Path(path).resolve())
    parser.add_argument("scratch", type=lambda path: Path(path).resolve())
    parser.add_argument("workloads", nargs="+", choices=[*PEER_WORKLOADS, *BASELINE_WORKLOADS])
    parser.add_argument("--precision", choices=["fp32", "fp16"], default="fp32")
    parser.add_argument("--baseline", type=lambda path: Path(path).resolve(), help="another checkout")
    parser.add_argument("--peer-workers", type=int, nargs="*", default=[4, 8, 16], help="with no value, no peer runs")
    parser.add_argument("--peer-batch-sizes", type=int, nargs="+", default=[64, 256])
    parser.add_argument("--peer-checkpoints", type=int, default=SWEEP_SIZE, help="scale the peer's sweep from so many")
    return parser.parse_args()


def main():
    """Print the import time, and then one JSON line of seconds for each workload."""
    options = parse_options()
    options.scratch.mkdir(parents=True, exist_ok=True)
    os.environ["HF_HUB_OFFLINE"] = "1"
    for directory in filter(None, [ROOT, options.baseline]):
        compile_checkout(directory)
    import_seconds = min(measure_python("-c", IMPORT_PROGRAM).seconds for _ in range(2))
    print(json.dumps({"imports": round(import_seconds, 1), "cores": os.cpu_count()}), flush=True)
    for workload in options.workloads:
        if workload in PEER_WORKLOADS:
            timings = compare_with_peer(workload, import_seconds, options)
        else:
            timings = compare_with_baseline(workload, options)
        rounded = {label: round(seconds, 1) for label, seconds in timings.items()}
        print(json.dumps({"workload": workload, "precision": options.precision, **rounded}), flush=True)


if __name__ == "__main__":
    main()
