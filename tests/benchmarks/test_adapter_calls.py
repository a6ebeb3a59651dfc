"""How the engine calls an adapter: eval mode, preprocessing, caption keys, device and precision."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch import nn

from baselines.adapters.clip import Clip
from benchmarks import evaluate
from benchmarks.adapter import AdapterError
from benchmarks.execution import batching, cached_adapters, runtime
from benchmarks.execution.scoring import score_single_batch
from benchmarks.execution.torch_state import find_torch_modules
from benchmarks.registry import build_adapter
from datasets_build.schema import Caption, Row, Split
from datasets_build.schema.manifest import DatasetInfo, TaskType
from tests.tiny_models import create_tiny_open_clip, save_tiny_transformers_model
from tests.toy_data import COLOURS, ColourEncoder, ColourPairScorer, make_toy_split, write_colour_image


class TrainModeEncoder(ColourEncoder):
    """Holds a model in train mode inside a dict."""

    def get_cache_key(self):
        return self.half

    def __init__(self, half=False):
        super().__init__()
        torch.manual_seed(0)
        self.parts = {"model": nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout())}
        self.half = half

    def encode_images(self, images):
        with torch.autocast("cpu", torch.bfloat16, enabled=self.half):
            return self.parts["model"](torch.tensor(super().encode_images(images)).float())


def test_a_model_left_in_train_mode_is_scored_in_eval_mode_and_then_restored(tmp_path):
    split = make_toy_split(tmp_path)
    eval_adapter, train_adapter = TrainModeEncoder(), TrainModeEncoder()
    eval_adapter.parts["model"].eval()
    expected = evaluate(eval_adapter, split, cache=False).evidence.rows.scores
    for batch_size in (1, 7):
        assert np.allclose(
            evaluate(train_adapter, split, batch_size=batch_size, cache=False).evidence.rows.scores, expected, atol=1e-6
        )
    assert all(module.training for module in train_adapter.parts["model"].modules())
    assert not eval_adapter.parts["model"].training and train_adapter.parts["model"][1].num_batches_tracked == 0


@pytest.mark.parametrize(
    ("factory", "requested", "recorded"),
    [
        (TrainModeEncoder, "bf16", ("fp32", "cpu")),
        (lambda: TrainModeEncoder(half=True), "fp32", ("bf16", "cpu")),
        (ColourEncoder, "bf16", ("fp32", None)),
    ],
)
def test_the_precision_and_device_are_those_that_were_used(factory, requested, recorded, tmp_path):
    for _ in ("cold", "cached"):
        run = evaluate(factory(), make_toy_split(tmp_path), precision=requested).run
        assert (run.precision, run.device) == recorded


def test_a_built_in_adapters_cached_run_records_the_original_device_and_precision(tmp_path, tiny_backbone):
    class DelegatingScorer:
        def get_cache_key(self):
            return "v1"

        def setup(self, runtime):
            self.clip = runtime.encoder(Clip(tiny_backbone))

        def score_pairs(self, images, captions):
            return self.clip.captions(captions).values[:, 0]

    adapters = [
        *(build_adapter("clip", {"backbone": tiny_backbone}) for _ in range(2)),
        DelegatingScorer(),
        DelegatingScorer(),
    ]
    runs = [evaluate(adapter, make_toy_split(tmp_path), precision="bf16").run for adapter in adapters]
    assert [(run.device, run.precision) for run in runs] == [("cpu", "bf16")] * 4
    assert [set(run.computed) for run in runs[1:]] == [set(), {"pairs", "captions"}, set()]


def test_a_gpu_that_torch_cannot_use_gives_a_warning(monkeypatch, capsys):
    monkeypatch.setattr(runtime, "has_nvidia_gpu", lambda: True)
    for name in ("cuda", "xpu", "mps"):
        monkeypatch.setattr(getattr(torch, name), "is_available", lambda: False)
    assert runtime.Runtime(requested_device="cpu").device == "cpu" and not capsys.readouterr().err
    assert runtime.Runtime().device == "cpu" and "cannot use this machine's GPU" in capsys.readouterr().err


def test_a_gpu_gets_larger_batches_and_its_share_of_the_cores(monkeypatch):
    monkeypatch.setattr(batching.os, "sched_getaffinity", lambda _: range(48), raising=False)
    assert batching.BatchConfig.from_device("cuda", process_count=4) == batching.BatchConfig(256, 32, 12)
    assert batching.BatchConfig.from_device("cpu") == batching.BatchConfig(32, 8, 8)


def test_a_pair_scorers_preprocess_runs_once_per_image_unless_the_scorer_applies_it_itself(tmp_path):
    class Preprocessing(ColourPairScorer):
        def preprocess(self, image):
            return np.asarray(image) // 2

    class CallsPreprocess(Preprocessing):
        def score_pairs(self, images, captions):
            return super().score_pairs([self.preprocess(image) for image in images], captions)

    split, preprocessing = make_toy_split(tmp_path), Preprocessing()
    engine_scores, adapter_scores = (
        evaluate(adapter, split).evidence.rows.scores for adapter in (preprocessing, CallsPreprocess())
    )
    assert np.array_equal(engine_scores, adapter_scores) and len({id(array) for array, _ in preprocessing.pairs}) == 12
    assert isinstance(preprocessing.pairs[0][0], np.ndarray)


def test_a_transform_that_a_dual_encoder_applies_itself_is_applied_once(tmp_path):
    class ReceivesPreprocessed(ColourEncoder):
        preprocess = staticmethod(ImageOps.invert)

        def encode_images(self, images):
            return 255 - super().encode_images(images)

    class CallsPreprocess(ReceivesPreprocessed):
        def encode_images(self, images):
            return super().encode_images([self.preprocess(image) for image in images])

    class CallsPreprocessIndirectly(ReceivesPreprocessed):
        def encode_images(self, images):
            return super().encode_images(list(map(self.load, images)))

        def load(self, image):
            return self.preprocess(image)

    class Inheriting(CallsPreprocess):
        def encode_images(self, images):
            return super().encode_images(images)

    split = make_toy_split(tmp_path)
    for adapter_class in (ReceivesPreprocessed, CallsPreprocess, CallsPreprocessIndirectly, Inheriting):
        assert evaluate(adapter_class(), split).metrics["accuracy"].value == 1, adapter_class


@pytest.mark.parametrize(("adapter_class", "name"), [(ColourEncoder, "image_encoder"), (ColourPairScorer, "encoder")])
def test_a_submodule_with_the_name_of_a_hook_is_ignored(adapter_class, name, tmp_path):
    adapter = adapter_class()
    setattr(adapter, name, nn.Linear(3, 3))
    assert evaluate(adapter, make_toy_split(tmp_path), rerank=4).metrics["accuracy"].value == 1


def test_outputs_computed_under_the_callers_autocast_do_not_serve_a_run_without_it(tmp_path):
    class LinearEncoder(ColourEncoder):
        get_cache_key = ColourEncoder.get_cache_key

        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 3, bias=False)
            self.layer.weight.data = torch.eye(3) + 0.123

        def encode_images(self, images):
            return self.layer(torch.tensor(super().encode_images(images)).float())

    split = make_toy_split(tmp_path)
    with torch.autocast("cpu", torch.bfloat16):
        half, cached = evaluate(LinearEncoder(), split), evaluate(LinearEncoder(), split)
    assert half.run.precision == cached.run.precision == "bf16" and not cached.run.computed
    full, uncached = evaluate(LinearEncoder(), split), evaluate(LinearEncoder(), split, cache=False)
    assert (
        full.run.precision == "fp32"
        and full.evidence.compute_digest() == uncached.evidence.compute_digest() != half.evidence.compute_digest()
    )


def test_a_blind_adapter_decodes_nothing_and_equal_canonical_captions_are_one_input(tmp_path):
    class Blind(ColourEncoder):
        reads_images = False

        def canonical(self, caption):
            return caption._replace(text=caption.text.split()[-2])

        def encode_images(self, images):
            assert images == [None]
            return [[1, 1, 1]]

    split = make_toy_split(tmp_path)
    for image in split.images:
        image.path.unlink()
    assert evaluate(Blind(), split).run.computed == {"images": 1, "captions": 6}


class DropoutModel(nn.Module):
    def encode_text(self, features):
        return nn.functional.dropout(features, 0.9, self.training) + 1


GLOBAL_MODEL = DropoutModel()


@pytest.mark.parametrize("location", ["global", "closure", "container", "first call", "later call"])
def test_dropout_is_off_wherever_the_model_is(location, tmp_path):
    closure_model = DropoutModel()

    class Adapter(ColourEncoder):
        models = {"container": [DropoutModel()]}

        def encode_captions(self, captions):
            features = torch.tensor(super().encode_captions(captions)).float()
            if location == "later call" and len(self.captions) == len(captions):
                return features + 1
            if location.endswith("call") and location not in self.models:
                self.models[location] = [DropoutModel()]
            model = {"global": GLOBAL_MODEL, "closure": closure_model}.get(location) or self.models[location][0]
            return model.encode_text(features)

    assert evaluate(Adapter(), make_toy_split(tmp_path), batch_size=1).metrics["accuracy"].value == 1
    assert all(
        model.training for model in (GLOBAL_MODEL, closure_model, *(models[0] for models in Adapter.models.values()))
    )


def test_the_search_for_modules_does_not_follow_a_modules_loader():
    """Pytest's loader refers to every object of its session, so following it makes each search slow."""
    namespace = {"__name__": "__main__", "__spec__": None, "__loader__": [DropoutModel()], "model": DropoutModel()}
    exec("def adapter(): pass", namespace)
    modules = find_torch_modules(namespace["adapter"])
    assert namespace["model"] in modules and namespace["__loader__"][0] not in modules


def test_a_batch_norm_that_is_created_and_run_in_train_mode_is_refused(tmp_path):
    class Lazy(ColourEncoder):
        def encode_images(self, images):
            self.model = nn.BatchNorm1d(3)
            return self.model(torch.tensor(super().encode_images(images)).float())

    with pytest.raises(AdapterError):
        evaluate(Lazy(), make_toy_split(tmp_path))


def test_evaluate_adds_no_hook_and_leaves_the_environment_untouched(tmp_path):
    script = """
import os, sys
from pathlib import Path
events = []
sys.addaudithook(lambda event, _: event == "sys.addaudithook" and events.append(event))
get_state = lambda: (type(os.environ), dict(os.environ), sys.gettrace(), sys.getprofile())
before = get_state()
from benchmarks import evaluate
from tests.toy_data import ColourEncoder, make_toy_split
for adapter in (ColourEncoder(), "random"):
    evaluate(adapter, make_toy_split(Path(sys.argv[1])))
assert not events and get_state() == before, events
"""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    process = subprocess.run([sys.executable, "-c", script, tmp_path], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr

    class HookChecking(TrainModeEncoder):
        def encode_images(self, images):
            assert not nn.modules.module._global_forward_pre_hooks and not nn.modules.module._global_forward_hooks
            return super().encode_images(images)

    evaluate(HookChecking(), make_toy_split(tmp_path))


def embed_with_free_function(adapter, images):
    return 255 - ColourEncoder().encode_images([adapter.preprocess(image) for image in images])


@pytest.mark.parametrize("style", ["method", "attribute", "property", "slot", "torch module"])
def test_preprocess_that_a_free_function_calls_is_applied_once(style, tmp_path):
    class Base:
        __slots__ = ()
        encode_images = embed_with_free_function

        def encode_captions(self, captions):
            return ColourEncoder().encode_captions(captions)

    class Method(Base):
        def preprocess(self, image):
            return ImageOps.invert(image)

    class Property(Base):
        preprocess = property(lambda self: ImageOps.invert)

    class Invert(nn.Module):
        forward = staticmethod(ImageOps.invert)

    class Module(nn.Module, Base):
        def __init__(self):
            super().__init__()
            self.preprocess = Invert()

    @dataclass(frozen=True)
    class Attribute(Base):
        preprocess: object

    @dataclass(slots=True)
    class Slot(Base):
        preprocess: object

    adapters = {"method": Method(), "property": Property(), "torch module": Module()}
    adapter = (adapters | {"attribute": Attribute(ImageOps.invert), "slot": Slot(ImageOps.invert)})[style]
    original = adapter.preprocess
    assert evaluate(adapter, make_toy_split(tmp_path)).metrics["accuracy"].value == 1
    assert adapter.preprocess == original


@pytest.mark.parametrize("style", ["attribute", "bound method"])
def test_preprocess_that_is_called_through_an_alias_is_applied_once(style, tmp_path):
    class Aliasing(ColourEncoder):
        def __init__(self):
            super().__init__()
            if style == "attribute":
                self.preprocess = ImageOps.invert
            self.transform = self.preprocess

        def preprocess(self, image):
            return ImageOps.invert(image)

        def encode_images(self, images):
            assert self.transform(Image.new("L", (1, 1))).getpixel((0, 0)) == 255  # other images are still transformed
            return 255 - super().encode_images([self.transform(image) for image in images])

    adapter = Aliasing()
    assert evaluate(adapter, make_toy_split(tmp_path)).metrics["accuracy"].value == 1
    assert adapter.transform == adapter.preprocess


@pytest.mark.parametrize("output_type", ["PIL", "array"])
def test_an_adapter_that_converts_an_image_before_it_preprocesses_it_gets_pil_images(output_type, tmp_path):
    class Converting(ColourEncoder):
        def preprocess(self, image):
            return ImageOps.invert(image) if output_type == "PIL" else 255 - np.asarray(image)

        def encode_images(self, images):
            return embed_with_free_function(self, [image.convert("RGB") for image in images])

    assert evaluate(Converting(), make_toy_split(tmp_path)).metrics["accuracy"].value == 1


def test_an_adapter_that_fails_on_preprocessed_images_is_never_scored_without_preprocessing(tmp_path):
    class IgnoresPreprocess(ColourEncoder):
        preprocess = staticmethod(np.asarray)

        def encode_images(self, images):
            return super().encode_images([image.convert("RGB") for image in images])

    with pytest.raises(AttributeError, match=r"IgnoresPreprocess\.preprocess"):
        evaluate(IgnoresPreprocess(), make_toy_split(tmp_path))


def make_equal_token_split(directory, shape=TaskType.CHOOSE_CAPTION):
    """Each row's captions differ only in case and spacing. A retrieval split has the first of each alone."""
    rows = []
    for index, colour in enumerate(COLOURS):
        captions = Caption(f"a {colour} turkey holds a cup"), Caption(f"a  {colour} Turkey holds a cup")
        rows.append(
            Row(
                str(index), captions[: 1 if shape is TaskType.RETRIEVE else 2], (write_colour_image(directory, colour),)
            )
        )
    return Split(DatasetInfo(name="tokens", version="1", shape=shape), "test", tuple(rows))


@pytest.mark.parametrize("name", ["clip", "relationclip"])
def test_captions_with_equal_tokens_tie_whatever_the_batch_and_the_cache_hold(name, tmp_path, monkeypatch):
    settings = {"backbone": f"hf:{save_tiny_transformers_model('clip', tmp_path / 'clip')}"}
    if name == "relationclip":
        settings["localizer"] = f"owlvit:{save_tiny_transformers_model('owlvit', tmp_path / 'owlvit')}"
    monkeypatch.setattr(cached_adapters, "CAPTION_BLOCK_SIZE", 2)
    split = make_equal_token_split(tmp_path)
    evaluate(name, make_equal_token_split(tmp_path, TaskType.RETRIEVE), settings=settings)
    results = [
        evaluate(name, split, settings=settings, **options) for options in ({}, {"cache": False, "batch_size": 1})
    ]
    assert [result.ties for result in results] == [len(split.rows)] * 2
    assert not {"captions", "pairs"} & results[0].run.computed.keys()


def test_checkpoints_with_one_tokenizer_share_caption_keys_but_not_embeddings(tiny_backbone, tmp_path, monkeypatch):
    split = make_equal_token_split(tmp_path)
    backbones = [f"{tiny_backbone}@{tmp_path / f'{seed}.pt'}" for seed in range(2)]
    for seed in range(2):
        torch.save(create_tiny_open_clip(seed=seed)[0].state_dict(), tmp_path / f"{seed}.pt")
    first = evaluate("clip", split, backbone=backbones[0])
    expected = evaluate("clip", split, backbone=backbones[1], cache=False)
    monkeypatch.setattr(Clip, "get_caption_keys", lambda self, captions: pytest.fail("The keys were not shared."))
    second = evaluate("clip", split, backbone=backbones[1])
    assert second.run.computed["captions"] == second.ties == len(split.rows)
    assert first.evidence.compute_digest() != second.evidence.compute_digest() == expected.evidence.compute_digest()


def test_memoized_caption_lists_give_the_same_scores(tmp_path, monkeypatch):
    split = make_toy_split(tmp_path)
    expected = evaluate(ColourEncoder(), split, cache=False).evidence.compute_digest()
    monkeypatch.setattr(cached_adapters, "MEMOIZED_CAPTION_COUNTS", range(100))
    assert evaluate(ColourEncoder(), split, cache=False).evidence.compute_digest() == expected
    monkeypatch.setattr(cached_adapters, "hash_json", lambda caption: pytest.fail("A caption was hashed again."))
    assert evaluate(ColourEncoder(), split, cache=False).evidence.compute_digest() == expected


def test_caption_keys_merge_inputs_unless_a_subclass_overrides_encode_captions(tmp_path):
    class Keyed(ColourEncoder):
        def get_caption_keys(self, captions):
            return [caption.text.lower().split() for caption in captions]

    class CaseSensitive(Keyed):
        def encode_captions(self, captions):
            return super().encode_captions(captions) + [[9 * ("Turkey" in caption.text)] for caption in captions]

    keyed, split = Keyed(), make_equal_token_split(tmp_path)
    result = evaluate(keyed, split)
    assert (result.ties, len(keyed.captions), result.counts["captions"]) == (6, 6, 12)
    assert evaluate(CaseSensitive(), split).ties == 0


@pytest.mark.parametrize("adapter_class", [ColourEncoder, ColourPairScorer])
def test_score_single_batch_passes_the_pairs_in_order_with_repeats(adapter_class, tmp_path):
    red, blue = write_colour_image(tmp_path, "red"), write_colour_image(tmp_path, "blue")
    pairs, adapter = [(Caption("red"), red), (Caption("red"), blue), (Caption("red"), red)], adapter_class()
    scores = score_single_batch(adapter, runtime.Runtime(), pairs)
    assert scores[0] == scores[2] > scores[1] and len(getattr(adapter, "pairs", None) or adapter.images) == 3
