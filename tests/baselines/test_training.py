"""The trainer and its checkpoints, on tiny random models and synthetic data."""

import math
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from open_clip.loss import ClipLoss
from safetensors.torch import load_file, save_file
from torch.nn import functional as F
from typer.testing import CliRunner

from baselines import train as command
from baselines.backbones import Backbone
from baselines.training import loop
from baselines.training.checkpoint import Checkpoint
from baselines.training.examples import ExampleSet
from baselines.training.losses import (
    compute_contrastive_loss,
    compute_margins,
    compute_pairwise_loss,
    compute_text_prior_margins,
)
from baselines.training.matmul import DifferentiableOneDnn
from baselines.training.recipes import Recipe
from baselines.training.tuned_towers import TunedTowers
from benchmarks import evaluate
from benchmarks.execution.runtime import Runtime
from benchmarks.registry import build_adapter
from datasets_build.builders import vg_concept
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.errors import (
    CorruptFileError,
    InvalidArgumentError,
    NotFoundError,
    OutputExistsError,
    UnsupportedError,
)
from tests.tiny_models import save_tiny_transformers_model
from tests.toy_ambiguity import SPLITS, fit_adapter, make_ambiguity_draft
from tests.toy_data import make_multi_choice_draft, make_toy_draft, write_toy_dataset

QUICK_RECIPE = "default,epochs=2,batch=8"


@pytest.fixture(scope="module")
def colour_splits(tmp_path_factory):
    return make_toy_draft(tmp_path_factory.mktemp("colours"), splits=SPLITS).get_splits()


@pytest.fixture(scope="module")
def checkpoint(tiny_backbone, colour_splits, tmp_path_factory):
    return fit_adapter(
        "finetuned-clip", tiny_backbone, QUICK_RECIPE, colour_splits, tmp_path_factory.mktemp("out")
    ).checkpoint


def compute_scores(adapter, split, **settings):
    """Evaluate `adapter` with `settings` on `split`, without the cache, and return the per-row scores."""
    return evaluate(adapter, split, settings=settings, cache=False, progress=False).evidence.rows.scores


@pytest.mark.parametrize(
    ("name", "recipe", "backbone"),
    [
        ("finetuned-clip", "default", "Tiny-ViT:random"),
        ("finetuned-clip", "paper", "Tiny-ViT:random"),
        ("finetuned-clip", "paper", "Tiny-RN:random"),
        ("finetuned-clip", "default", "siglip"),
        ("finetuned-clip", "roles", "Tiny-ViT:random"),
        ("finetuned-clip", "roles", "siglip"),
        ("clip-gcn", "default", "Tiny-ViT:random"),
    ],
)
def test_zero_steps_saved_and_loaded_score_exactly_like_the_base(name, recipe, backbone, tiny_backbone, tmp_path):
    if backbone == "siglip":
        backbone = f"hf:{save_tiny_transformers_model('siglip', tmp_path / 'model')}"
    splits = (
        make_ambiguity_draft(tmp_path) if name == "clip-gcn" else make_toy_draft(tmp_path, splits=SPLITS)
    ).get_splits()
    path = fit_adapter(name, backbone, f"{recipe},epochs=0", splits, tmp_path).checkpoint.path
    expected = compute_scores("clip", splits["test"], backbone=backbone)
    np.testing.assert_array_equal(compute_scores(name, splits["test"], checkpoint=str(path)), expected)


@pytest.mark.parametrize("task_type", TaskType)
def test_every_task_type_lowers_the_loss(task_type, tiny_backbone, tmp_path):
    splits = make_toy_draft(tmp_path, task_type, splits=SPLITS).get_splits()
    adapter = fit_adapter(
        "finetuned-clip", tiny_backbone, "default,epochs=4,patience=0,tower_rate=1e-3", splits, tmp_path
    )
    first, *_, last = adapter.checkpoint.record.history
    assert last.loss < first.loss


def test_a_trained_vision_tower_loads_as_it_was_validated(tiny_backbone, colour_splits, tmp_path):
    """A ResNet's running statistics are trained too, though they are not parameters."""
    adapter = fit_adapter("finetuned-clip", "Tiny-RN:random", "paper,epochs=2", colour_splits, tmp_path)
    stored = adapter.checkpoint.load_tensors()
    assert stored["towers.model.visual.bn1.running_mean"].abs().sum() > 0
    accuracy = evaluate(adapter, colour_splits["validation"], progress=False).metrics["accuracy"].value
    assert accuracy == pytest.approx(adapter.checkpoint.record.history[-1].validation_accuracy)


def test_a_checkpoint_holds_only_what_was_trained(tiny_backbone, colour_splits, tmp_path):
    adapter = fit_adapter("finetuned-clip", tiny_backbone, f"{QUICK_RECIPE},text_blocks=1", colour_splits, tmp_path)
    assert {name.rsplit(".", 2)[0][:36] for name in adapter.checkpoint.load_tensors()} == {
        "towers.model.transformer.resblocks.1"
    }


def test_a_result_names_the_checkpoint_its_data_and_its_training_images(checkpoint, colour_splits, tiny_backbone):
    def get_adapter_record(split):
        settings = {"checkpoint": str(checkpoint.path)}
        return evaluate("finetuned-clip", colour_splits[split], settings=settings, progress=False).adapter

    training = get_adapter_record("test").training
    assert (get_adapter_record("test").backbone, training.checkpoint, training.recipe) == (
        tiny_backbone,
        checkpoint.pin,
        QUICK_RECIPE,
    )
    assert (training.dataset, training.fingerprint) == ("toy", colour_splits["train"].fingerprint)
    assert (training.pictures_seen, get_adapter_record("validation").training.pictures_seen) == (0, 12)


def test_the_seed_decides_the_checkpoint_and_the_order_of_rows_does_not(
    checkpoint, tiny_backbone, colour_splits, tmp_path
):
    reversed_splits = {name: replace(split, rows=split.rows[::-1]) for name, split in colour_splits.items()}
    state = torch.get_rng_state()
    assert (
        fit_adapter("finetuned-clip", tiny_backbone, QUICK_RECIPE, reversed_splits, tmp_path).checkpoint.pin
        == checkpoint.pin
    )
    assert torch.equal(torch.get_rng_state(), state)
    other = fit_adapter(
        "finetuned-clip", tiny_backbone, QUICK_RECIPE, colour_splits, tmp_path, seed=1
    ).checkpoint.load_tensors()
    assert not all(torch.equal(other[name], tensor) for name, tensor in checkpoint.load_tensors().items())


@pytest.mark.parametrize("damaged", [False, True])
def test_an_interrupted_training_resumes_to_the_same_checkpoint(damaged, tiny_backbone, tmp_path, monkeypatch):
    splits, recipe = make_ambiguity_draft(tmp_path).get_splits(), "default,epochs=3,batch=4,width=8"
    uninterrupted = fit_adapter("clip-gcn", tiny_backbone, recipe, splits, tmp_path / "uninterrupted").checkpoint
    step, steps = loop.Trainer._run_step, []

    def interrupt_fifth_step(self, state, *arguments):
        steps.append(state.step)
        if len(steps) == 5:
            raise KeyboardInterrupt
        step(self, state, *arguments)

    monkeypatch.setattr(loop, "SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(loop.Trainer, "_run_step", interrupt_fifth_step)
    with pytest.raises(KeyboardInterrupt):
        fit_adapter("clip-gcn", tiny_backbone, recipe, splits, tmp_path / "interrupted")
    [resume_file] = (tmp_path / "interrupted").iterdir()
    if damaged:
        resume_file.write_bytes(resume_file.read_bytes()[:1000])
    resumed = fit_adapter("clip-gcn", tiny_backbone, recipe, splits, tmp_path / "interrupted").checkpoint
    assert steps[5:] == list(range(0 if damaged else 4, 9))
    assert resumed.pin == uninterrupted.pin
    assert list((tmp_path / "interrupted").iterdir()) == [resumed.path]


def test_early_stopping_keeps_the_best_epoch(tiny_backbone, colour_splits, tmp_path, monkeypatch):
    accuracies, weights = iter([0.5, 0.7, 0.6, 0.65, 0.9]), []

    def validate_epoch(self, loss):
        weights.append({name: tensor.clone() for name, tensor in self.encoder.get_trainable_state().items()})
        return loop.EpochMetrics(loss=loss, validation_accuracy=next(accuracies))

    monkeypatch.setattr(loop.Trainer, "_validate_epoch", validate_epoch)
    early_stopped = fit_adapter(
        "finetuned-clip", tiny_backbone, "default,patience=2", colour_splits, tmp_path
    ).checkpoint
    assert (early_stopped.record.kept_epoch, len(early_stopped.record.history)) == (2, 4)
    torch.testing.assert_close(early_stopped.load_tensors(), weights[1], rtol=0, atol=0)


def test_the_engine_fits_once_and_logs_the_checkpoint_path(tiny_backbone, tmp_path, capsys):
    dataset_dir = write_toy_dataset(tmp_path, splits=SPLITS)

    def run_evaluation(**settings):
        result = evaluate(
            "finetuned-clip", dataset_dir, backbone=tiny_backbone, settings={"recipe": QUICK_RECIPE, **settings}
        )
        return result, capsys.readouterr().err

    (first, stderr), (second, second_stderr) = run_evaluation(), run_evaluation()
    path = stderr.split("Wrote ")[1].splitlines()[0]
    assert f"Already trained: {path}" in second_stderr
    assert (second.adapter, second.run.computed) == (first.adapter, {})
    assert "Already trained" not in run_evaluation(seed=1)[1]

    saved_checkpoint = second.save(tmp_path / "results").with_suffix(".safetensors")
    shutil.rmtree(os.environ["CONCEPTBENCH_CACHE"])
    reloaded = evaluate("finetuned-clip", dataset_dir, settings={"checkpoint": saved_checkpoint})
    assert reloaded.evidence.compute_digest() == first.evidence.compute_digest()


def test_new_weights_at_the_same_path_miss_the_cache(checkpoint, tiny_backbone, colour_splits, tmp_path):
    other = fit_adapter("finetuned-clip", tiny_backbone, QUICK_RECIPE, colour_splits, tmp_path, seed=1).checkpoint
    for source in (checkpoint, other):
        path = shutil.copyfile(source.path, tmp_path / "same.safetensors")
        result = evaluate("finetuned-clip", colour_splits["test"], settings={"checkpoint": str(path)}, progress=False)
        assert result.run.computed["captions"] == 24


def test_reading_a_checkpoint_does_not_import_torch(checkpoint):
    script = (
        "import sys, baselines.adapters.clip_gcn, baselines.adapters.tree_as_text, baselines.train, baselines.explain\n"
        "from baselines.adapters.finetuned_clip import FinetunedClip\n"
        f"FinetunedClip(checkpoint={str(checkpoint.path)!r}); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize(
    ("name", "settings", "pattern"),
    [
        ("finetuned-clip", {"backbone": "Tiny-RN:random"}, "Tiny-ViT:random"),
        ("finetuned-clip", {"seed": 3}, "seed 0.*3"),
        ("finetuned-clip", {"recipe": "paper"}, "default.*paper"),
        ("clip-gcn", {}, "finetuned-clip.*clip-gcn"),
    ],
)
def test_settings_that_contradict_the_checkpoint_are_rejected(name, settings, pattern, checkpoint, colour_splits):
    with pytest.raises(InvalidArgumentError, match=pattern):
        compute_scores(name, colour_splits["test"], checkpoint=str(checkpoint.path), **settings)


def test_a_base_may_move_but_not_change(tiny_backbone, colour_splits, tmp_path):
    first = shutil.copyfile(Backbone(tiny_backbone, Runtime()).path, tmp_path / "first.safetensors")
    path = str(
        fit_adapter("finetuned-clip", f"{tiny_backbone}@{first}", QUICK_RECIPE, colour_splits, tmp_path).checkpoint.path
    )
    expected = compute_scores("finetuned-clip", colour_splits["test"], checkpoint=path)
    save_file({name: 2 * tensor for name, tensor in load_file(first).items()}, first)
    with pytest.raises(InvalidArgumentError, match=r"first\.safetensors"):
        compute_scores("finetuned-clip", colour_splits["test"], checkpoint=path)
    moved = compute_scores("finetuned-clip", colour_splits["test"], checkpoint=path, backbone=tiny_backbone)
    np.testing.assert_array_equal(moved, expected)


def test_an_invalid_checkpoint_raises_an_error_with_its_path(checkpoint, tmp_path):
    (tmp_path / "truncated").write_bytes(checkpoint.path.read_bytes()[:-10])
    (tmp_path / "empty").touch()
    save_file({"x": torch.ones(1)}, tmp_path / "no_header")
    save_file({"x": torch.ones(1)}, tmp_path / "newer_format", {"conceptbench": '{"format": 2}'})
    error_types = dict.fromkeys(("truncated", "empty", "no_header"), CorruptFileError)
    error_types |= {"newer_format": UnsupportedError, "absent": NotFoundError}
    for name, error_type in error_types.items():
        with pytest.raises(error_type, match=name):
            Checkpoint.read(tmp_path / name)


@pytest.mark.parametrize("recipe", ["best", "default,epoch=1", "default,epochs=-1", "paper,tower_rate=nan"])
def test_a_bad_recipe_is_rejected(recipe):
    with pytest.raises(InvalidArgumentError):
        build_adapter("finetuned-clip", {"recipe": recipe})


def test_the_command_never_replaces_another_training(tiny_backbone, tmp_path):
    out = tmp_path / "mine.safetensors"
    arguments = [
        "finetuned-clip",
        "--backbone",
        tiny_backbone,
        "--recipe",
        QUICK_RECIPE,
        "--out",
        str(out),
        "--benchmark",
    ]
    arguments.append(str(write_toy_dataset(tmp_path, splits=SPLITS)))
    assert CliRunner().invoke(command.app, arguments).stdout == f"{out}\n"
    written = out.read_bytes()
    assert "Already trained" in CliRunner().invoke(command.app, arguments).stderr
    assert isinstance(CliRunner().invoke(command.app, [*arguments, "--seed", 1]).exception, OutputExistsError)
    assert out.read_bytes() == written


@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize("known_by", ["bytes", "name"])
def test_finetuned_clip_rejects_vg_concept_images(split, known_by, tiny_backbone, colour_splits, tmp_path):
    name, digest = next(item for item in vg_concept.load_checksums().items() if item[0].endswith(".jpg"))
    test_image = (
        ImageRef(tmp_path / "a.jpg", digest) if known_by == "bytes" else ImageRef(tmp_path / "VG_100K_2" / name, "0")
    )
    row = colour_splits[split].rows[0]
    contaminated_split = replace(colour_splits[split], rows=(replace(row, images=(row.images[0], test_image)),))
    with pytest.raises(InvalidArgumentError, match=f"{split} row {row.id}"):
        fit_adapter(
            "finetuned-clip", tiny_backbone, QUICK_RECIPE, colour_splits | {split: contaminated_split}, tmp_path
        )


def test_contrastive_loss_matches_open_clip():
    texts, images = F.normalize(torch.randn(2, 5, 8, generator=torch.Generator().manual_seed(0)), dim=2)
    expected = ClipLoss()(images, texts, 10.0)
    torch.testing.assert_close(
        compute_contrastive_loss(10 * texts @ images.T, torch.eye(5, dtype=torch.bool)), expected
    )


def test_losses_with_a_negative_by_hand():
    logits = torch.tensor([[math.log(3), 0.0]])  # P(image | caption) = 3/4, and P(caption | image) = 1
    assert compute_contrastive_loss(logits, torch.tensor([[True, False]])).item() == pytest.approx(math.log(4 / 3) / 2)
    assert compute_pairwise_loss(torch.tensor([math.log(3), 0.0])).item() == pytest.approx(
        (math.log(4 / 3) + math.log(2)) / 2
    )


def test_text_prior_margins_by_hand():
    logits = torch.tensor(
        [[5.0, 3.0], [1.0, 1.0]]
    )  # the first caption has a margin of 4 on one image and 2 on the other
    caption_choice, image_choice = (
        (torch.tensor([[0], [0]]), torch.tensor([[1], [0]])),
        (torch.tensor([[0], [0]]), torch.tensor([[0], [1]])),
    )
    assert (
        compute_margins(logits, *caption_choice).item(),
        compute_text_prior_margins(logits, *caption_choice).item(),
    ) == (4, 3)
    assert (
        compute_margins(logits, *image_choice).item(),
        compute_text_prior_margins(logits, *image_choice).item(),
    ) == (2, 0)


@pytest.mark.parametrize("task_type", [TaskType.CHOOSE_CAPTION, TaskType.CHOOSE_IMAGE])
def test_every_positive_is_paired_with_every_negative(task_type, tmp_path):
    [split] = make_multi_choice_draft(tmp_path, task_type, [(2, 3)], rows=1).get_splits().values()
    examples = ExampleSet(split, list, keep_negatives=True)
    batch = examples.collate_batch(examples.items)
    axis = int(task_type is TaskType.CHOOSE_IMAGE)
    actual_choices = {
        (positive[axis], negative[axis]) for positive, negative in zip(batch.positives, batch.negatives, strict=True)
    }
    assert actual_choices == {(true, false) for true in (0, 1) for false in (2, 3, 4)}
    assert np.ravel(batch.is_positive).tolist() == [True, True, False, False, False]
    assert np.ravel(
        examples.collate_batch(ExampleSet(split, list, keep_negatives=False).items).is_positive
    ).tolist() == [True, True]


def test_a_pair_that_is_true_in_another_row_is_not_a_negative(colour_splits):
    first, second = colour_splits["train"].rows[:2]
    split = replace(colour_splits["train"], rows=(first, second, replace(second, id="z", captions=first.captions)))
    examples = ExampleSet(split, list, keep_negatives=False)
    assert examples.collate_batch(examples.items[:2]).is_positive == [[True, True], [False, True]]


@pytest.mark.parametrize("rank", [0, 2])
def test_cached_activations_give_the_reference_embeddings(rank, tiny_backbone):
    texts = ["a dog", "a much longer caption about a dog", "word " * 100, "a dog"]
    recipe = Recipe(epochs=1, batch=1, learning_rate=1, text_blocks=1, rank=rank)
    tuned, merged = (
        TunedTowers(Backbone(tiny_backbone, Runtime()).load(), recipe),
        Backbone(tiny_backbone, Runtime()).load(),
    )
    assert len(tuned.changes) == (4 if rank else 0)
    for change in tuned.changes:
        torch.nn.init.normal_(change.up, std=0.1)
        merged.model.get_parameter(change.name).data += change.up @ change.down
    expected = merged.model.encode_text(merged.tokenizer(texts), normalize=False)
    torch.testing.assert_close(tuned.embed_texts(texts), expected)
    tuned.enable_activation_cache()
    tuned.embed_texts(texts[:2])
    torch.testing.assert_close(tuned.embed_texts(texts), expected)
    assert len(tuned._activations_by_text) == 3


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_the_fast_linear_layer_has_torchs_gradients():
    layer, x = torch.nn.Linear(6, 4), torch.randn(3, 5, 6, requires_grad=True)
    with DifferentiableOneDnn():
        fast = layer(x)
    gradients = [torch.autograd.grad(y.square().sum(), [x, *layer.parameters()]) for y in (fast, layer(x))]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
