"""A fork server for the docs' programs, with tiny models and no network. `PageRunner` sends it jobs.

It imports the large libraries once. Then each line of standard input is a job, which runs in a separate fork and
imports ConceptBench as a new process would. The job's exit status is written to standard output.
"""

import gc
import json
import os
import runpy
import shutil
import signal
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

# Lazy, so that they load after the network is blocked, and `builders` from the `source_dir` of a job.
lazy import huggingface_hub
lazy import open_clip
lazy from safetensors.torch import save_file

lazy from datasets_build import builders
lazy from tests import tiny_generative, tiny_models

PRELOADED_LIBRARIES = ("open_clip", "transformers", "datasets", "pandas", "scipy.stats", "matplotlib.figure", "typer")
NETWORK_EVENTS = ("socket.connect", "socket.sendto", "socket.sendmsg", "socket.getaddrinfo", "socket.gethostbyname")
NETWORK_EXIT_STATUS = 97
JOB_TIMEOUT_SECONDS = 600


def forbid_network(event, arguments):
    """Exit the process on a network `event`. This audit hook does not raise, because a download would retry."""
    if event in NETWORK_EVENTS:
        os.write(2, f"\nStopped before {event}{arguments}: the docs' tests use no network.\n".encode())
        os._exit(NETWORK_EXIT_STATUS)


def patch_open_clip_models(shared_dir):
    """Make each of OpenAI's architectures tiny, with the same random weights under all its tags."""
    weights_path = shared_dir / "open_clip.safetensors"
    save_file(tiny_models.create_tiny_open_clip()[0].state_dict(), weights_path)
    overrides = {"embed_dim": 16, "vision_cfg": tiny_models.TINY_VISION["Tiny-ViT"], "text_cfg": tiny_models.TINY_TEXT}
    for architecture, tags in open_clip.pretrained._PRETRAINED.items():
        if "openai" in tags:
            open_clip.factory._MODEL_CONFIGS[architecture] |= overrides
            tags.update({tag: config | {"file": str(weights_path)} for tag, config in tags.items()})


def patch_hub_downloads(shared_dir):
    """Patch `snapshot_download` to return a tiny model in `shared_dir`, selected by the repository's name."""
    factories = {
        "smolvlm": partial(tiny_generative.save_tiny_vision_language, "idefics3"),
        "gpt2": tiny_generative.save_tiny_gpt2,
        "blip": tiny_generative.save_tiny_blip,
        "detr": tiny_models.save_tiny_detr,
        "dinov2": tiny_models.save_tiny_dinov2,
    }
    for model_type in ("siglip", "owlvit", "clipseg", "clip"):
        factories[model_type] = partial(tiny_models.save_tiny_transformers_model, model_type)

    def snapshot_download(repository, **options):
        model_type = next((model_type for model_type in factories if model_type in repository.lower()), None)
        assert model_type, f"{__file__} has no tiny model for {repository}"
        if not (shared_dir / model_type).exists():
            factories[model_type](shared_dir / model_type)
        return str(shared_dir / model_type)

    huggingface_hub.snapshot_download = snapshot_download


def patch_dataset_builds(shared_dir):
    """Patch the builder to build each synthetic dataset once, and copy it from `shared_dir` for later pages."""
    build = builders.build_dataset

    def build_or_copy(name, data_dir, source=None, **options):
        if (shared_dir / name).exists():
            return shutil.copytree(shared_dir / name, Path(data_dir, name), dirs_exist_ok=True)
        dataset_dir = build(name, data_dir, source, **options)
        shutil.copytree(dataset_dir, shared_dir / name)
        return dataset_dir

    builders.build_dataset = build_or_copy


def run_job(shared_dir, arguments, work_dir, source_dir, log_path, cache_dir):
    """Run the command line `arguments` in this process, in `work_dir`, importing ConceptBench from `source_dir`."""
    signal.alarm(JOB_TIMEOUT_SECONDS)
    os.chdir(work_dir)
    os.environ["CONCEPTBENCH_CACHE"] = cache_dir
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
    os.dup2(1, 2)
    sys.path[0] = source_dir
    patch_dataset_builds(shared_dir)
    if arguments[0] == "python":
        sys.path.insert(0, work_dir)
    match arguments:
        case ["conceptbench", *_]:
            sys.argv = arguments
            import_module("conceptbench.__main__").main()
        case ["python", "-m", module, *module_arguments]:
            sys.argv = [module, *module_arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["python", "-c", program]:
            script = f"{log_path}.py"
            Path(script).write_text(program, encoding="utf-8")
            runpy.run_path(script, run_name="__main__")
        case ["python", script, *_]:
            sys.argv = arguments[1:]
            runpy.run_path(script, run_name="__main__")


def serve_jobs(shared_dir):
    """Fork and run each JSON job from standard input, until it is closed."""
    sys.addaudithook(forbid_network)
    for library in PRELOADED_LIBRARIES:
        import_module(library)
    patch_open_clip_models(shared_dir)
    patch_hub_downloads(shared_dir)
    gc.freeze()
    while job := sys.stdin.readline():
        if not os.fork():
            run_job(shared_dir, **json.loads(job))
            return
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)


if __name__ == "__main__":
    serve_jobs(Path(sys.argv[1]))
