"""`conceptbench explain`: plot why an adapter scored one row as it did."""

from itertools import product
from pathlib import Path
from typing import Annotated

from typer import Argument, Option
lazy from matplotlib.figure import Figure

from datasets_build.utils.console import create_app
from datasets_build.utils.errors import InvalidArgumentError, NotFoundError
lazy from baselines.adapters.clip_gcn import ClipGcn
lazy from baselines.adapters.clip_gcn.attribution import compute_edge_attributions
lazy from baselines.adapters.relationclip import RelationClip
lazy from baselines.explain.figures import Pair, plot_attributions, plot_sub_images
lazy from benchmarks.execution.disk_cache import get_default_cache_directory
lazy from benchmarks.execution.hooks import AdapterHooks
lazy from benchmarks.execution.runtime import Runtime
lazy from benchmarks.registry import build_adapter
lazy from benchmarks.sweep import parse_settings
lazy from datasets_build.resolve import load_split
lazy from datasets_build.schema import Row
lazy from datasets_build.schema.manifest import TaskType
lazy from datasets_build.storage.columns import get_row_columns

FORMATS = (".png", ".svg", ".pdf")

app = create_app()


def explain_row(adapter: RelationClip | ClipGcn, row: Row, task_type: TaskType) -> Figure:
    """Plot how `adapter`, which must be set up, scores every caption of `row` with every image."""
    columns = get_row_columns(row, task_type)
    captions = zip(columns.captions, row.captions, strict=True)
    images = zip(columns.images, [image_ref.open() for image_ref in row.images], strict=True)
    pairs = [
        Pair(f"{caption_column} with {image_column}", caption, image)
        for (caption_column, caption), (image_column, image) in product(captions, images)
    ]
    if isinstance(adapter, RelationClip):
        normalized = AdapterHooks.from_adapter(adapter).normalize_captions([pair.caption for pair in pairs])
        composition = adapter.compute_composition([pair.image for pair in pairs], normalized)
        return plot_sub_images(adapter, pairs, composition)
    return plot_attributions(pairs, [compute_edge_attributions(adapter, pair.image, pair.caption) for pair in pairs])


@app.command()
def explain(
    adapter: Annotated[str, Argument(help="relationclip, or clip-gcn with --set checkpoint=FILE.")],
    benchmark: Annotated[str, Option(help="A name, directory or table.")],
    row: Annotated[str | None, Option(help="A row's id. Default: the first row.")] = None,
    split: str = "test",
    backbone: str | None = None,
    setting: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="An adapter's setting.")] = None,
    out: Annotated[Path, Option(help="A .png, .svg or .pdf file.")] = Path("explanation.png"),
    data: Annotated[Path, Option(help="Where datasets are built.")] = Path(),
    cache: Annotated[Path | None, Option(help="Default: $CONCEPTBENCH_CACHE, or the user's cache directory.")] = None,
    device: Annotated[str | None, Option(help="A torch device. Default: an accelerator, if there is one.")] = None,
) -> None:
    """Plot RelationCLIP's sub-images with their weights, or CLIP-GCN's graph with each edge's attribution."""
    if out.suffix.lower() not in FORMATS:
        raise InvalidArgumentError(f"--out {out} must end in one of: {', '.join(FORMATS)}.")
    model = build_adapter(adapter, parse_settings(setting or []) | ({"backbone": backbone} if backbone else {})).adapter
    if not isinstance(model, RelationClip | ClipGcn):
        raise InvalidArgumentError(f"{adapter} cannot be explained. Choose relationclip or clip-gcn.")
    dataset_split = load_split(benchmark, split, data)
    selected_row = next((candidate for candidate in dataset_split.rows if row in (None, candidate.id)), None)
    if selected_row is None:
        raise NotFoundError(
            f"The {split} split of {benchmark} has no row {row!r}. An example id is {dataset_split.rows[0].id!r}."
        )
    runtime = Runtime(cache or get_default_cache_directory(), device)
    runtime.show_progress = False
    runtime.set_up_adapter(model)
    figure = explain_row(model, selected_row, dataset_split.info.shape)
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out)
    print(out)
