"""Invariants of the parser for any text, its cache, and when it loads spaCy."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from cachetools import LRUCache
from hypothesis import example, given, settings
from hypothesis import strategies as st

from baselines.language import annotate, parser, require_parser
from baselines.language.verbs import with_verb
from datasets_build.schema import Caption, Graph, Triplet
from datasets_build.utils.errors import LibraryImportError

VOCABULARY = "a the goat clown rides kicked holding is was by on of next to and up red that there group 0 1 , . ( ) 's"
WORD_SEQUENCES = st.lists(st.sampled_from(VOCABULARY.split()), max_size=25).map(" ".join)
BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}


@pytest.fixture
def empty_parse_cache(monkeypatch):
    monkeypatch.setattr(parser, "_parse_cache", LRUCache(parser.MAX_CACHED_WORDS, parser._parse_cache.getsizeof))


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.text(max_size=40) | WORD_SEQUENCES)
@example("")
@example(" \n\t")
@example("a \ud800 goat\0 🐐 (really) [so] {it} isn’t")
@example("a goat on " * 700)
@example("red and " * 300)
@example("(" * 1000 + "x" * 50_000)
def test_any_text_gives_a_balanced_tree_and_a_valid_graph(text):
    captions = [Caption(text)]
    for field in ("triplet", "tree", "graph"):
        captions = annotate(captions, field)
    [(_, triplet, tree, graph)] = captions

    depth = 0
    for position, character in enumerate(tree, start=1):
        depth += (character == "(") - (character == ")")
        assert (depth > 0) == (position < len(tree))
    leaves = re.findall(r"\([^\s()]+ ([^\s()]+)\)", tree)
    assert "".join(BRACKETS.get(leaf, leaf) for leaf in leaves) == "".join(text.split())

    roles = {index for index, node in enumerate(graph.nodes) if node in ("0", "1", "2")}
    assert len(graph.nodes) > len(roles)
    assert all(0 <= end < len(graph.nodes) for edge in graph.edges for end in edge)
    assert all((source in roles) != (target in roles) for source, target in graph.edges)
    assert len(graph.edges) == 2 * len(roles)
    assert all(word == word.lower() for word in (*triplet, *graph.nodes))
    assert (with_verb(Caption(text), "juggle") != text) == bool(triplet.verb)


def test_an_existing_annotation_is_kept_unless_parse_is_set():
    annotated = Caption("A clown kicks a drum", Triplet("jester", "boot", "tom"), "(S x)", Graph(("x",), ()))
    parsed_triplet = Triplet("clown", "kick", "drum")
    assert annotate([annotated, Caption(annotated.text)], "triplet") == [
        annotated,
        Caption(annotated.text, parsed_triplet),
    ]
    assert annotate([annotated], "triplet", parse=True) == [annotated._replace(triplet=parsed_triplet)]


def test_a_parse_does_not_depend_on_its_batch(empty_parse_cache, monkeypatch):
    captions = [Caption(text) for text in ("a dog chases cat", "", "goat " * 200, "A clown sits on a drum.", "up")]
    batched = annotate(captions, "tree")
    monkeypatch.setattr(parser, "_parse_cache", LRUCache(parser.MAX_CACHED_WORDS, parser._parse_cache.getsizeof))
    assert batched == [annotate([caption], "tree")[0] for caption in captions]


def test_a_text_is_parsed_once(empty_parse_cache, monkeypatch):
    parsed_segments, parse = [], parser._parse_with_corrections
    monkeypatch.setattr(
        parser, "_parse_with_corrections", lambda segments: parsed_segments.extend(segments) or parse(segments)
    )
    captions = [Caption("A clown balances a ladder")] * 3
    annotate(annotate(captions, "tree"), "graph")
    with_verb(captions[0], "hold")
    assert len(parsed_segments) == 1


def test_the_parse_cache_is_bounded(empty_parse_cache, monkeypatch):
    monkeypatch.setattr(parser, "_parse_cache", LRUCache(20, parser._parse_cache.getsizeof))
    captions = annotate([Caption(f"{count} goats eat hay") for count in range(3, 30)], "triplet")
    assert {caption.triplet for caption in captions} == {("goats", "eat", "hay")}
    assert len(parser._parse_cache) == 4
    assert annotate([Caption("goat " * 30)], "triplet") and len(parser._parse_cache) == 4  # too long to keep


def test_without_the_model_the_error_gives_the_command(empty_parse_cache, monkeypatch):
    monkeypatch.setattr(parser, "find_spec", lambda name: None)
    monkeypatch.setattr(parser, "_load_model", parser._load_model.__wrapped__)
    for call in (require_parser, lambda: annotate([Caption("a goat")], "tree")):
        with pytest.raises(LibraryImportError, match="python -m spacy download en_core_web_sm"):
            call()


def test_spacy_loads_only_to_parse_and_preserves_random_state():
    script = """
import pickle, random, sys
from baselines.language import annotate, require_parser, verbs
from datasets_build.schema import Caption
require_parser(), annotate([Caption("a goat", tree="(S goat)")], "tree")
assert not {"spacy", "torch"} & set(sys.modules)
import numpy, torch
state = lambda: (random.getstate(), pickle.dumps(numpy.random.get_state()), torch.get_rng_state().tolist())
before = state()
verbs.with_verb(Caption("a goat eats hay"), "hold")
assert "spacy" in sys.modules and state() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
