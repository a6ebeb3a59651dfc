"""`conceptbench run`: a thin layer over `evaluate`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from datasets_build.utils.console import create_app, run_app
from datasets_build.utils.errors import InvalidArgumentError, NotFoundError
lazy from benchmarks import sweep
lazy from benchmarks.engine import Options
lazy from benchmarks.execution.distributed import init_distributed
lazy from benchmarks.reporting.catalogue import render_catalogue

app = create_app()


class PrecisionName(StrEnum):
    fp32 = "fp32"
    bf16 = "bf16"
    fp16 = "fp16"


class ProtocolName(StrEnum):
    score = "score"
    multiple_choice = "multiple-choice"


class SuiteName(StrEnum):
    core = "core"


@app.command()
def run_benchmarks(
    adapter: Annotated[list[str] | None, Option(help="A name or FILE.py:CLASS. May repeat.")] = None,
    backbone: Annotated[
        list[str] | None, Option(help="Such as RN50, ARCH:TAG@FILE or hf:REPO. May repeat, or hold a glob.")
    ] = None,
    setting: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="An adapter's setting.")] = None,
    benchmark: Annotated[
        list[str] | None, Option(help="A name, directory, table or ORG/NAME[@VERSION]. May repeat.")
    ] = None,
    suite: Annotated[SuiteName | None, Option(help="The benchmarks that the leaderboard ranks on.")] = None,
    name: Annotated[
        str | None, Option(help="What tables call the model. May hold {adapter}, {backbone} and {stem}.")
    ] = None,
    trained_on: Annotated[
        list[str] | None, Option(help="The model's training data, such as coco or bla-roles/train. May repeat.")
    ] = None,
    split: Annotated[str, Option(help="test, validation or train.")] = "test",
    protocol: Annotated[
        ProtocolName, Option(help="Score each caption alone, or show them as lettered options.")
    ] = ProtocolName.score,
    columns: Annotated[str | None, Option(metavar="OURS=YOURS,...", help="A table's column names.")] = None,
    template: Annotated[
        list[str] | None,
        Option(help="A classification's prompt, with {} for the class, or a .txt file. May repeat."),
    ] = None,
    limit: Annotated[int | None, Option(min=1, help="Score a seeded sample of at most this many rows.")] = None,
    seed: Annotated[int, Option(help="The seed of the sample that --limit takes.")] = 0,
    by: Annotated[str | None, Option(help="Also give the metrics by this column.")] = None,
    rerank: Annotated[int | None, Option(min=2, help="A pair scorer's recall, from its encoder's top N.")] = None,
    data_dir: Annotated[Path, Option("--data", help="Where datasets are built.")] = Path(),
    output_dir: Annotated[Path, Option("--out", help="Where results are written.")] = Path("results"),
    cache: Annotated[Path | None, Option(help="Default: $CONCEPTBENCH_CACHE, or the user's cache directory.")] = None,
    no_cache: Annotated[bool, Option("--no-cache", help="Neither read the cache nor write it.")] = False,
    device: Annotated[str | None, Option(help="A torch device. Default: an accelerator, if there is one.")] = None,
    precision: Annotated[PrecisionName, Option(help="Half precision is faster on a GPU.")] = PrecisionName.fp32,
    batch_size: Annotated[int | None, Option(min=1, help="Images in a batch.")] = None,
    show_list: Annotated[bool, Option("--list", help="List the adapters and benchmarks.")] = False,
    download_only: Annotated[bool, Option("--download-only", help="Fetch what the run needs, and stop.")] = False,
    show_recall: Annotated[bool, Option("--recall", help="Print the recall tables of a choice benchmark.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the records as one JSON list.")] = False,
) -> None:
    """Score adapters on benchmarks. With no --benchmark: all that are built in --data, or else the synthetic scenes."""
    if show_list:
        print(render_catalogue(data_dir))
        return
    if not adapter:
        raise InvalidArgumentError("Name an adapter, as in --adapter clip. --list shows them.")
    jobs = sweep.plan_jobs(adapter, backbone or [], sweep.parse_settings(setting or []))
    if name and len({job.format_name(name) for job in jobs}) < len(jobs):
        raise InvalidArgumentError(
            f"--name is for one model, and this command runs {len(jobs)}. "
            "Distinguish them with {adapter}, {backbone} or {stem} in the name."
        )
    options = Options(
        name=name,
        trained_on=trained_on or (),
        split=split,
        protocol=protocol.value,
        columns=columns,
        templates=template,
        limit=limit,
        seed=seed,
        by=by,
        rerank=rerank,
        data=data_dir,
        cache=False if no_cache else cache or True,
        device=device,
        precision=precision.value,
        batch_size=batch_size,
    )
    with init_distributed() as distributed:
        with distributed.propagate_errors(), distributed.main_process_first():
            if distributed.rank == 0 and not download_only:
                sweep.check_writable(output_dir)
            suite_names, failed_builds = sweep.build_suite(data_dir) if suite else ([], [])
            requested_names = [*suite_names, *(benchmark or [])]
            benchmarks = list(dict.fromkeys(requested_names)) or sweep.list_default_benchmarks(data_dir, split)
            if download_only:
                sweep.download_inputs(jobs, benchmarks, options)
        show_recall |= rerank is not None
        succeeded = download_only or sweep.run_jobs(
            jobs, benchmarks, output_dir, options, distributed, as_json, show_recall
        )
    if failed_builds:
        raise NotFoundError(f"The suite is incomplete: {', '.join(failed_builds)} could not be built.")
    if not succeeded:
        raise Exit(1)


if __name__ == "__main__":
    run_app(app)
