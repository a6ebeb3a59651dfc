"""Parses LAVA's logical forms into semantic graphs, and reads its table of syntax trees."""

import re
from collections import defaultdict
from itertools import permutations
from pathlib import Path

from datasets_build.schema import Graph
from datasets_build.utils.errors import InvalidFileError
from datasets_build.utils.text import read_text

MAX_VARIABLES = 6
ENTITY_PATTERN = re.compile(r"\(([\w-]+) (\$\d+)\)")
PREDICATION_PATTERN = re.compile(r"\(([\w-]+)((?: \$\d+)+)\)")
SKELETON_PATTERN = re.compile(r"(\(lambda \$\d+ )*\(and( \$\d+)*\)+")
TREE_LINE_PATTERN = re.compile(r"(\d+)(?:([\d\s]+)\|)?\s*(\(.*\))")


def parse_logical_form(logical_form: str) -> Graph:
    """Parse `logical_form` into a canonical graph: equivalent forms give equal graphs.

    Each variable is one node, so two entities with the same noun stay distinct.
    """
    untyped = " ".join(re.sub(r":[^\s()]+", "", logical_form).split())
    nouns_by_variable = defaultdict(set)
    for noun, variable in ENTITY_PATTERN.findall(untyped):
        nouns_by_variable[variable].add(noun)
    flat = ENTITY_PATTERN.sub(r"\2", untyped)
    predications = {
        (name, tuple(arguments.split())) for name, arguments in PREDICATION_PATTERN.findall(flat) if name != "and"
    }
    skeleton = PREDICATION_PATTERN.sub(lambda match: match[0] if match[1] == "and" else "$0", flat)
    if not SKELETON_PATTERN.fullmatch(skeleton) or untyped.count("(") != untyped.count(")") or not nouns_by_variable:
        raise ValueError("the logical form is not a sequence of lambdas over one flat `and`")
    if not all(variable in nouns_by_variable for _, arguments in predications for variable in arguments):
        raise ValueError("the logical form has a variable without a noun")
    if len(nouns_by_variable) > MAX_VARIABLES:
        raise ValueError(f"the logical form has more than {MAX_VARIABLES} variables")

    # Upstream orders variables and clauses arbitrarily, so take the lexicographically smallest numbering.
    entities, clauses = min(
        (
            [" ".join(sorted(nouns_by_variable[variable])) for variable in order],
            sorted((name, [order.index(variable) for variable in arguments]) for name, arguments in predications),
        )
        for order in permutations(nouns_by_variable)
    )
    words = [word.replace("-", " ") for word in (*entities, *(name for name, _ in clauses))]
    predicates = [(node, arguments) for node, (_, arguments) in enumerate(clauses, len(entities))]
    return Graph.from_predicates(words, predicates)


def select_tree(sentence: str, *candidates: str | None) -> str | None:
    """Return the first of `candidates` that is a balanced bracketed tree whose leaves are the words of `sentence`."""
    for tree in filter(None, candidates):
        leaves = " ".join(re.findall(r"\s([^\s()]+)\s*\)", tree))
        is_balanced = tree.count("(") == tree.count(")")
        if is_balanced and re.findall(r"\w+", leaves.lower()) == re.findall(r"\w+", sentence.lower()):
            return " ".join(tree.split())
    return None


def read_trees(path: Path) -> dict[tuple[int, int | None], str]:
    """Read the trees in `path` by (sentence id, variant id). The variant id is None for a tree of all variants."""
    trees: dict[tuple[int, int | None], str] = {}
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        match = TREE_LINE_PATTERN.fullmatch(line.strip())
        if not match:
            raise InvalidFileError(f"{path}, line {line_number}: expected ids and a bracketed tree. Download it again.")
        sentence_id = int(match[1])
        tree = match[3]
        if match[2] is None:
            trees[sentence_id + 1, None] = tree  # lines without variant ids number sentences from 0
            continue
        variant_ids = [int(word) for word in match[2].split()]
        # A repeated variant id is an upstream typo for the two variants of the second reading.
        if any((sentence_id, variant_id) in trees for variant_id in variant_ids):
            variant_ids = [variant_id for variant_id in (1, 2, 3, 4) if (sentence_id, variant_id) not in trees]
        trees.update({(sentence_id, variant_id): tree for variant_id in variant_ids})
    return trees
