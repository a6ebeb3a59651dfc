"""clip-gcn's `roles` recipe, on a tiny random model and synthetic images."""

import numpy as np
import pytest

from baselines.adapters.clip_gcn import build_clause_graph
from baselines.adapters.clip_gcn.attribution import compute_edge_attributions
from baselines.backbones.vectors import l2_normalize
from benchmarks import evaluate
from datasets_build.schema import Caption, Draft, Graph, Row, Triplet
from datasets_build.schema.manifest import DatasetInfo, TaskType
from datasets_build.utils.errors import UnsupportedError
from tests.toy_ambiguity import SPLITS, fit_adapter
from tests.toy_data import write_colour_image


def make_caption(subject, object_, verb="watch"):
    return Caption(f"the {subject} can {verb} the {object_}", Triplet(subject, verb, object_))


def make_role_splits(directory, colours=("red", "blue"), verb="watch"):
    """Return splits in which the man watches the woman on a red image, and she watches him on a blue one."""
    captions = make_caption("man", "woman", verb), make_caption("woman", "man", verb)
    rows = [
        Row(f"{split}-{index}", captions[:: (-1) ** index] if len(colours) > 1 else captions, (image,), "active", split)
        for split_index, split in enumerate(SPLITS)
        for index in range(12)
        for image in [write_colour_image(directory, colours[index % len(colours)], 12 * split_index + index)]
    ]
    return Draft(
        DatasetInfo(name="roles", version="1.0.0", shape=TaskType.CHOOSE_CAPTION, synthetic=True), rows
    ).get_splits()


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    return make_role_splits(tmp_path_factory.mktemp("roles"))


@pytest.fixture(scope="module")
def trained_adapter(tiny_backbone, splits, tmp_path_factory):
    recipe = "roles,epochs=30,batch=12,learning_rate=0.05,dropout=0"
    return fit_adapter("clip-gcn", tiny_backbone, recipe, splits, tmp_path_factory.mktemp("out"))


def embed_captions(adapter, *captions):
    return l2_normalize(adapter.encode_captions(captions).values.numpy())


def test_a_clause_becomes_a_verb_with_two_roles():
    edges = (1, 3), (3, 0), (1, 4), (4, 2)
    assert build_clause_graph(Triplet("man", "look at", "boy")) == Graph(("man", "look at", "boy", "0", "1"), edges)
    assert build_clause_graph(Triplet("man", "run", "")).edges == ()


def test_a_passive_sentence_has_the_graph_of_its_active_one(trained_adapter):
    active, passive = trained_adapter.convert_captions(
        [Caption("the man looks at the boy"), Caption("the boy is looked at by the man")]
    )
    assert active.graph == passive.graph
    assert active.graph.nodes[0::2][:2] == ("man", "boy")


def test_it_learns_who_is_watched(trained_adapter, splits):
    result = evaluate(
        "clip-gcn", splits["test"], settings={"checkpoint": str(trained_adapter.checkpoint.path)}, progress=False
    )
    assert result.metrics["accuracy"].value == 1


def test_its_change_adds_nothing_to_the_score_of_the_mean_image(trained_adapter, splits):
    encoder, caption = trained_adapter.runtime.encoder(trained_adapter.clip), make_caption("man", "woman")
    average = l2_normalize(encoder.embed_image_files(splits["train"].images).values).mean(axis=0)
    change = trained_adapter.encode_captions([caption]).values.numpy()[0] - encoder.captions([caption]).values[0]
    assert np.linalg.norm(change) > 0.01
    assert abs(change @ average) < 1e-4 * np.linalg.norm(change)


def test_clauses_about_things_and_those_without_an_object_are_left_to_clip(trained_adapter):
    captions = make_caption("man", "horse"), make_caption("kite", "woman"), make_caption("man", "")
    np.testing.assert_allclose(
        embed_captions(trained_adapter, *captions), embed_captions(trained_adapter.clip, *captions), atol=1e-6
    )


def test_a_caption_embeds_the_same_alone_and_in_a_batch(trained_adapter):
    captions = (
        make_caption("man", "woman"),
        Caption(""),
        make_caption("woman", "man"),
        make_caption("man", "clown", "hug"),
    )
    individual = np.concatenate([embed_captions(trained_adapter, caption) for caption in captions])
    np.testing.assert_allclose(embed_captions(trained_adapter, *captions), individual, atol=1e-5)


def test_edge_attributions_add_up_to_the_change_in_score(trained_adapter, splits):
    row = splits["test"].rows[0]
    attribution = compute_edge_attributions(trained_adapter, row.images[0].open(), row.captions[0])
    assert abs(attribution.completeness_error) < 0.02 * abs(attribution.score - attribution.baseline)


def test_the_text_prior_penalty_prevents_learning_which_sentence_is_frequent(tiny_backbone, tmp_path):
    splits = make_role_splits(tmp_path, colours=["red"])  # the same sentence is always true

    def compute_mean_margin(blind):
        recipe = f"roles,epochs=15,batch=12,contrast=0,tower_rate=0.003,scale=30,blind={blind}"
        result = evaluate(
            fit_adapter("finetuned-clip", tiny_backbone, recipe, splits, tmp_path), splits["test"], progress=False
        )
        return np.subtract(*np.asarray(result.evidence.rows.scores).T).mean()

    assert abs(compute_mean_margin(1)) < 0.2 * compute_mean_margin(0)


def test_captions_without_a_complete_clause_cannot_be_trained_on(tiny_backbone, tmp_path):
    with pytest.raises(UnsupportedError):
        fit_adapter("clip-gcn", tiny_backbone, "roles", make_role_splits(tmp_path, verb=""), tmp_path)
