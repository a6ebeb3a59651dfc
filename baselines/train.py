"""`conceptbench train`: fit an adapter on a benchmark's train and validation splits."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from datasets_build.utils.console import create_app, run_app
from datasets_build.utils.errors import InvalidArgumentError, NotFoundError
from datasets_build.utils.log import logger
lazy from baselines.adapters.trainable import TrainableAdapter
lazy from benchmarks.execution.disk_cache import get_default_cache_directory
lazy from benchmarks.execution.runtime import Runtime
lazy from benchmarks.registry import build_adapter, load_adapter_factory
lazy from datasets_build.resolve import load_splits

app = create_app()


@app.command()
def train(
    adapter: Annotated[str, Argument(help="clip-gcn, tree-as-text or finetuned-clip.")],
    benchmark: Annotated[
        str | None,
        Option(help="A name, directory or table. Default: vg-mined for finetuned-clip, else scenes-ambiguous."),
    ] = None,
    backbone: Annotated[str | None, Option(help="The pretrained model. Default: ViT-B-32.")] = None,
    recipe: Annotated[str, Option(help="default, roles or paper, and any overrides: paper,epochs=3")] = "default",
    seed: Annotated[int, Option(help="The seed of the new weights and of the order of rows.")] = 0,
    parse: Annotated[bool, Option("--parse", help="Parse the text, even where the data has trees or graphs.")] = False,
    out: Annotated[Path, Option(help="A .safetensors file, or a directory.")] = Path("checkpoints"),
    data: Annotated[Path, Option(help="Where datasets are built.")] = Path(),
    cache: Annotated[Path | None, Option(help="Default: $CONCEPTBENCH_CACHE, or the user's cache directory.")] = None,
    device: Annotated[str | None, Option(help="A torch device. Default: an accelerator, if there is one.")] = None,
) -> None:
    """Train an adapter, and print the path of its checkpoint. Rerunning the command resumes an interrupted run."""
    if not hasattr(load_adapter_factory(adapter), "recipes"):
        raise InvalidArgumentError(f"{adapter} is not trainable. Choose clip-gcn, tree-as-text or finetuned-clip.")
    settings = {"backbone": backbone, "recipe": recipe, "seed": seed} | ({"parse": True} if parse else {})
    model = build_adapter(adapter, settings).adapter
    assert isinstance(model, TrainableAdapter)
    splits = load_splits(benchmark or model.default_benchmark, data)
    if "train" not in splits:
        raise NotFoundError(
            f"{benchmark} has no train split. Use --benchmark {model.default_benchmark}, "
            "or a table with a `split` column."
        )
    model.setup(Runtime(cache or get_default_cache_directory(), device))
    model.fit(splits["train"], splits.get("validation"), out)
    checkpoint_path = model.required_checkpoint.path
    logger.info(f"Score it with: conceptbench run --adapter {adapter} --set checkpoint={checkpoint_path}")
    print(checkpoint_path)


if __name__ == "__main__":
    run_app(app)
