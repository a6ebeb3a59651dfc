import json
import random
from collections import Counter
from itertools import combinations

import pytest

from datasets_build.builders import lava
from datasets_build.builders.lava.structures import parse_logical_form, read_trees, select_tree
from datasets_build.schema import Graph
from datasets_build.utils.errors import InvalidArgumentError
from tests.lava_placeholders import write_placeholder_source
from tests.structure_parsing import extract_predicates


def make_form(*clauses):
    """Return the typed logical form of `clauses`: `hold ann0 cup1` is `hold` applied to `(ann $0)` and `(cup $1)`."""
    entities = sorted({entity for clause in clauses for entity in clause.split()[1:]})
    term = {entity: f"({entity[:-1]}:<tr,e> ${entity[-1]})" for entity in entities}
    parts = [f"({name}:<<e,e>,t> {' '.join(map(term.get, rest))})" for name, *rest in map(str.split, clauses)]
    lambdas = "".join(f"(lambda ${entity[-1]}:tr " for entity in entities)
    return f"{lambdas}(and:<t*,t> {' '.join([*parts, *term.values()])})" + ")" * len(entities)


def test_edges_run_from_predicate_through_role_to_argument():
    edges = ((2, 4), (4, 0), (2, 5), (5, 1), (3, 6), (6, 1))
    assert parse_logical_form(make_form("pick-up ann1 cup0", "red cup0")) == Graph(
        ("ann", "cup", "pick up", "red", "0", "1", "0"), edges
    )


def test_two_entities_with_one_noun_are_two_nodes():
    shared, each = (parse_logical_form(make_form("hold ann0 cup2", f"hold bob1 cup{n}")) for n in (2, 3))
    assert (shared.nodes.count("cup"), each.nodes.count("cup")) == (1, 2)


def test_the_graph_is_independent_of_clause_order_and_variable_numbers():
    rng, graphs = random.Random(0), set()
    for _ in range(20):
        a, b, c, d = rng.sample(range(4), 4)
        graphs.add(
            parse_logical_form(make_form(*rng.sample([f"hold ann{a} cup{c}", f"hold bob{b} cup{d}", f"red cup{c}"], 3)))
        )
    assert len(graphs) == 1


@pytest.mark.parametrize(
    "text", ["", make_form("red cup0")[:-1], "(and (not (red (cup $0))))", "(and (see (ann $0) $1))"]
)
def test_an_unsupported_logical_form_is_rejected(text):
    with pytest.raises(ValueError):
        parse_logical_form(text)


def test_a_tree_of_another_sentence_is_never_used():
    matching, unrelated = "(S  (NP ann) (VP sat-down) (PUNCT .))", "(S (NP bob) (VP sat-down))"
    assert select_tree("Ann sat-down;", unrelated, None, matching) == "(S (NP ann) (VP sat-down) (PUNCT .))"
    assert select_tree("Ann sat-down", unrelated) is None


def test_the_tree_table_is_read_despite_its_typos_and_its_two_numberings(tmp_path):
    (tmp_path / "trees").write_text("2 1 2 |\t(A a)\n2 2 3 |\t(B b)\n\n160\t(C c)\n")
    expected = {(2, 1): "(A a)", (2, 2): "(A a)", (2, 3): "(B b)", (2, 4): "(B b)", (161, None): "(C c)"}
    assert read_trees(tmp_path / "trees") == expected


def test_equivalent_variants_share_images_and_incomplete_pairs_are_dropped(tmp_path):
    def make_variant(sentence, number, contrast, **fields):
        ids = {"sentenceID": sentence, "variantID": number, "contrastVariants": [f"{sentence},{contrast}"]}
        return ids | {"text": f"text {sentence}", "logicalForm": make_form(f"p{number} cup0")} | fields

    records = [
        make_variant(1, 1, 2, visualFilename="a", image_disambiguates=False),
        make_variant(1, 2, 1, visualFilename="b"),
        make_variant(33, 1, 2, equivalentVariants=["1,1"]),
        make_variant(33, 2, 1, visualFilename="c"),
        make_variant(33, 3, 9, visualFilename="d"),
        make_variant(93, 1, 2, visualFilename="e"),
        make_variant(93, 2, 1, visualFilename="f"),
    ]
    (tmp_path / "lava.json").write_text(json.dumps(records))
    source = write_placeholder_source(tmp_path, tmp_path / "source")
    (source / "images/f.png").unlink()
    draft = lava.build(source, tmp_path)
    assert [(r.id, r.type, [p.path.stem for p in r.images], r.extra["image_disambiguates"]) for r in draft.rows] == [
        ("1.1-1.2", "pp", ["a", "b"], False),
        ("33.1-33.2", "vp", ["a", "c"], False),
    ]
    assert draft.rows[0].split == draft.rows[1].split
    assert [dropped.id for dropped in draft.dropped] == ["33.3-33.9", "93.1-93.2"]
    assert draft.info.subset and draft.info.version != lava.INFO.version and draft.info.republish == "ids"


def test_a_missing_logical_form_comes_from_an_equivalent_variant_or_drops_its_pair(tmp_path, caplog):
    def make_variant(sentence_id, variant_id, **fields):
        ids = {"sentenceID": sentence_id, "variantID": variant_id, "visualFilename": f"{sentence_id}-{variant_id}"}
        return ids | {"text": "text", "contrastVariants": [f"{sentence_id},{3 - variant_id}"]} | fields

    records = [
        make_variant(1, 1, logicalForm=make_form("red cup0")),
        make_variant(1, 2, logicalForm=make_form("blue cup0"), equivalentVariants=["1,1"]),
        make_variant(2, 1, equivalentVariants=["9,9", "3,1", "1,2"]),
        make_variant(2, 2, logicalForm=make_form("green cup0")),
        make_variant(3, 1),
        make_variant(3, 2, logicalForm=make_form("red cup0")),
    ]
    (tmp_path / "lava.json").write_text(json.dumps(records))
    draft = lava.build(write_placeholder_source(tmp_path, tmp_path / "source"), tmp_path)
    predicates = [[caption.graph.nodes[1] for caption in row.captions] for row in draft.rows]
    assert predicates == [["red", "blue"], ["blue", "green"]]
    assert [(row.id, row.reason) for row in draft.dropped] == [("3.1-3.2", "a reading has no logical form")]
    assert "1 records" in caplog.text


def test_a_source_is_required(tmp_path):
    with pytest.raises(InvalidArgumentError, match="--source"):
        lava.build(None, tmp_path)


@pytest.fixture(scope="module")
def draft(real_data, tmp_path_factory):
    work_dir = tmp_path_factory.mktemp("lava")
    return lava.build(write_placeholder_source(real_data / "lava", work_dir / "source"), work_dir)


def test_the_real_draft_gives_450_pairs_and_32_dangling_contrasts(draft):
    classes = {"pp": 96, "vp": 120, "conjunction": 104, "logical-form": 38, "anaphora": 56, "ellipsis": 36}
    assert Counter(row.type for row in draft.rows) == classes
    assert (len(draft.dropped), draft.info.version, draft.info.subset) == (32, "1.0.0", False)
    assert sum(row.captions[0].graph == row.captions[1].graph for row in draft.rows) == 7


def test_real_splits_have_every_class_and_share_no_image_or_sentence(draft):
    splits = draft.get_splits().values()
    assert [len({row.type for row in split.rows}) for split in splits] == [6, 6, 6]
    for first, second in combinations(splits, 2):
        assert set(first.images).isdisjoint(second.images)
        assert {row.captions[0].text for row in first.rows}.isdisjoint(row.captions[0].text for row in second.rows)


def test_real_trees_attach_the_phrase_where_the_graph_does(draft):
    captions = [c for row in draft.rows if row.type == "pp" for c in row.captions if "has" in c.graph.nodes]
    assert len(captions) == 168
    for caption in captions:
        agents = {word: agent for word, agent, *_ in extract_predicates(caption.graph)}
        verb = next(word for word in agents if word not in ("has", "yellow", "green", "blue"))
        assert ("(NP (NP" in caption.tree) == (agents["has"] != agents[verb]), caption
