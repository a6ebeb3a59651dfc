"""tree-as-text, clip-gcn and their explanations, on tiny random models."""

import random
from dataclasses import replace

import numpy as np
import open_clip
import pytest
from PIL import Image
from typer.testing import CliRunner

from baselines import explain
from baselines.adapters.clip_gcn.attribution import compute_edge_attributions
from baselines.adapters.tree_as_text import linearize_tree
from baselines.backbones.vectors import l2_normalize
from benchmarks import evaluate
from datasets_build.builders import build_dataset
from datasets_build.builders.scenes import ambiguous as scenes_ambiguous
from datasets_build.resolve import load_splits
from datasets_build.schema import Caption, Graph
from datasets_build.schema.manifest import TaskType
from datasets_build.storage.writer import write_dataset
from datasets_build.utils.errors import InvalidFileError, NotFoundError, UnsupportedError
from tests.lava_placeholders import write_placeholder_source
from tests.tiny_models import save_tiny_transformers_model
from tests.toy_ambiguity import fit_adapter, make_ambiguity_draft, make_ambiguous_captions

RECIPES = {
    ("clip-gcn", "default"): "default,epochs=40,patience=0,batch=5,width=16,learning_rate=0.03,scale=10",
    ("clip-gcn", "paper"): "paper,epochs=2,width=16,layers=3,text_blocks=1",
    ("tree-as-text", "default"): "default,epochs=25,patience=0,batch=5,tower_rate=3e-3,scale=10",
}


@pytest.fixture(scope="module")
def draft(tmp_path_factory):
    return make_ambiguity_draft(tmp_path_factory.mktemp("readings"))


@pytest.fixture(scope="module")
def trained_adapters(tiny_backbone, draft, tmp_path_factory):
    out = tmp_path_factory.mktemp("checkpoints")
    return {key: fit_adapter(key[0], tiny_backbone, recipe, draft.get_splits(), out) for key, recipe in RECIPES.items()}


def compute_accuracy(name, split, **settings):
    return evaluate(name, split, settings=settings, progress=False).metrics["accuracy"].value


@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        ("(S (NP (DT a) (NN dog)) (VP (VBZ chases) (NP (DT a) (NN pig))))", "( a dog ) ( chases ( a pig ) )"),
        ("( (S(NP (NNP Ann))(VP (VBZ runs))) )", "Ann runs"),
        ("(NP (NN cup) (-LRB- -LRB-) (JJ red) (-RRB- -RRB-))", "cup [ red ]"),
        ("(S)", ""),
    ],
)
def test_linearization_by_hand(tree, expected):
    assert linearize_tree(tree) == expected


@pytest.mark.parametrize("tree", ["(S (NP a dog)", "(S a dog))", ") (S a"])
def test_unbalanced_trees_are_rejected(tree):
    with pytest.raises(InvalidFileError):
        linearize_tree(tree)


def test_every_bracket_of_a_random_tree_is_one_token():
    rng, tokenizer = random.Random(0), open_clip.SimpleTokenizer()

    def make_random_tree(depth):
        if not depth or rng.random() < 0.3:
            return f"(NN {rng.choice(['dog', ',', '.', 'red'])})"
        return f"(XP {' '.join(make_random_tree(depth - 1) for _ in range(rng.randint(1, 3)))})"

    for _ in range(100):
        linearized = linearize_tree(make_random_tree(4))
        assert [tokenizer.decode([token]).strip() for token in tokenizer.encode(linearized)] == linearized.split()


def test_linearization_distinguishes_the_trees_of_the_drawn_readings():
    for pair in scenes_ambiguous.plan_rows():
        first, second = (reading.caption.tree for reading in pair.readings)
        assert (linearize_tree(first) == linearize_tree(second)) == (first == second)


def test_trees_longer_than_the_context_are_flagged(trained_adapters):
    trees = [f"(S {'(NP (DT a) (NN dog))' * phrases})" for phrases in (18, 19)]  # 4 tokens each, and 75 fit
    encoded = trained_adapters["tree-as-text", "default"].encode_captions([Caption("", tree=tree) for tree in trees])
    assert list(encoded.flags["truncated"]) == [False, True]


def test_the_papers_fusion_reads_the_graph(trained_adapters):
    high, low = trained_adapters["clip-gcn", "paper"].encode_captions(make_ambiguous_captions("dog", "ball")).values
    assert (high - low).abs().max() > 1e-5


@pytest.mark.parametrize("key", [("clip-gcn", "default"), ("tree-as-text", "default")])
def test_structure_distinguishes_what_words_cannot(key, trained_adapters, draft, tiny_backbone):
    test, checkpoint = draft.get_splits()["test"], str(trained_adapters[key].checkpoint.path)
    assert compute_accuracy("clip", test, backbone=tiny_backbone) == 0.5
    assert compute_accuracy(key[0], test, checkpoint=checkpoint) == 1
    assert compute_accuracy(key[0], test, checkpoint=checkpoint, parse=True) == 0.5


@pytest.mark.parametrize("key", RECIPES)
def test_a_caption_embeds_the_same_alone_and_in_a_batch(key, trained_adapters):
    captions = [
        *make_ambiguous_captions("dog", "ball"),
        Caption("A clown juggles three cups in the rain."),
        Caption(""),
    ]
    individual = [trained_adapters[key].encode_captions([caption]).values[0] for caption in captions]
    batched = trained_adapters[key].encode_captions(captions).values.numpy()
    np.testing.assert_allclose(l2_normalize(batched), l2_normalize(np.stack(individual)), atol=1e-5)


def test_readings_that_parse_alike_cannot_be_trained_on(tiny_backbone, draft, tmp_path):
    with pytest.raises(UnsupportedError, match="tree-as-text"):
        fit_adapter("tree-as-text", tiny_backbone, "default", draft.get_splits(), tmp_path, parse=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_edge_attributions_add_up_to_the_change_in_score(recipe, trained_adapters, draft):
    adapter, split = trained_adapters["clip-gcn", recipe], draft.get_splits()["test"]
    attribution = compute_edge_attributions(adapter, split.rows[0].images[0].open(), split.rows[0].captions[0])
    assert attribution.score == pytest.approx(
        evaluate(adapter, split, progress=False).evidence.rows.scores[0, 0], abs=1e-5
    )
    assert len(attribution.edge_values) == 8
    assert abs(attribution.completeness_error) < 0.02 * abs(attribution.score - attribution.baseline)


def test_without_edges_the_default_clip_gcn_is_clip(trained_adapters, draft, tiny_backbone):
    adapter, split = trained_adapters["clip-gcn", "default"], draft.get_splits()["test"]
    image, caption = split.rows[0].images[0].open(), split.rows[0].captions[0]
    clip = evaluate("clip", split, backbone=tiny_backbone, progress=False).evidence.rows.scores[0, 0]
    assert compute_edge_attributions(adapter, image, caption).baseline == pytest.approx(clip, abs=1e-6)
    edgeless = compute_edge_attributions(adapter, image, caption._replace(graph=Graph(("dog",), ())))
    assert (edgeless.score, len(edgeless.edge_values)) == (pytest.approx(clip, abs=1e-6), 0)


def test_the_graph_figure_shows_each_attribution_and_keeps_text_as_text(trained_adapters, draft, tmp_path):
    adapter, row = trained_adapters["clip-gcn", "default"], draft.rows[0]
    latex_caption = Caption(r"costs $\oops$", graph=Graph((r"$\oops$", "0"), ((0, 1), (1, 0))))
    figure = explain.explain_row(adapter, replace(row, captions=(row.captions[0], latex_caption)), TaskType.MATCH)
    figure.savefig(tmp_path / "figure.png", dpi=20)
    edge_values = compute_edge_attributions(adapter, row.images[0].open(), row.captions[0]).edge_values
    assert {f"{1000 * value:+.1f}" for value in edge_values.tolist()} <= {
        text.get_text() for text in figure.axes[1].texts
    }


def test_the_command_draws_relationclips_sub_images(tiny_backbone, draft, tmp_path):
    localizer = f"localizer=owlvit:{save_tiny_transformers_model('owlvit', tmp_path / 'owlvit')}"
    arguments = ["relationclip", "--benchmark", str(write_dataset(draft, tmp_path)), "--backbone", tiny_backbone]
    arguments += ["--set", localizer, "--out", str(tmp_path / "row.png")]
    assert CliRunner().invoke(explain.app, [*arguments, "--row", "test-3"], catch_exceptions=False).exit_code == 0
    assert Image.open(tmp_path / "row.png").size == (1200, 1240)
    error = CliRunner().invoke(explain.app, [*arguments, "--row", "train-3"]).exception
    assert isinstance(error, NotFoundError) and "train-3" in str(error)


@pytest.fixture(scope="module")
def lava(real_data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("lava")
    return build_dataset("lava", directory / "data", write_placeholder_source(real_data / "lava", directory / "source"))


@pytest.mark.parametrize("recipe", ["default,epochs=1", "paper,epochs=1,batch=64"])
@pytest.mark.parametrize("name", ["clip-gcn", "tree-as-text"])
def test_lavas_annotations_pass_through_training_and_scoring(name, recipe, lava, tiny_backbone):
    """The images are placeholders, so the accuracy means nothing."""
    result = evaluate(name, lava, backbone=tiny_backbone, settings={"recipe": recipe}, progress=False)
    assert (result.n, len(result.by_type)) == (97, 6)
    assert (result.adapter.training.dataset, result.adapter.training.pictures_seen) == ("lava", 0)


def test_linearization_distinguishes_lavas_trees(lava):
    rows = [row for split in load_splits(lava).values() for row in split.rows if row.extra["trees_differ"]]
    assert len(rows) == 296
    assert all(linearize_tree(row.captions[0].tree) != linearize_tree(row.captions[1].tree) for row in rows)
