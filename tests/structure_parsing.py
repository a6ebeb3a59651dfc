"""Parses the trees and graphs of the synthetic datasets, independently of the code that writes them."""

import re


def get_leaves(tree):
    """Return the words of the bracketed `tree`, in order."""
    return re.findall(r"\([A-Z]+ ([a-z]+)\)", tree)


def is_well_formed_tree(tree):
    """Return whether `tree` is exactly one bracketed tree of S, NP, VP and PP nodes over tagged words."""
    skeleton = re.sub(r"\([A-Z]+ [a-z]+\)", "x", tree)
    while (reduced := re.sub(r"\((S|NP|VP|PP)( x)+\)", "x", skeleton)) != skeleton:
        skeleton = reduced
    return skeleton == "x"


def extract_predicates(graph):
    """Return each predicate of `graph` as (word, node of role 0, node of role 1, ...)."""
    arguments = {}
    targets = dict(graph.edges)
    for source, role in graph.edges:
        if graph.nodes[role].isdigit():
            arguments.setdefault(source, {})[graph.nodes[role]] = targets[role]
    return [(graph.nodes[node], *(roles[role] for role in sorted(roles))) for node, roles in arguments.items()]
