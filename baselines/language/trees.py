"""A bracketed tree from a dependency parse: each head projects one phrase, which holds what attaches to it."""

from collections import defaultdict

from baselines.language.words import Parse, Word

ESCAPES = str.maketrans({"(": "-LRB-", ")": "-RRB-", "[": "-LSB-", "]": "-RSB-", "{": "-LCB-", "}": "-RCB-"})
NOMINAL_TAGS = ("NN", "PRP", "CD", "DT", "EX", "WP", "WDT")
LEAF_RELATIONS = (
    "det",
    "predet",
    "compound",
    "nummod",
    "poss",
    "amod",
    "nmod",
    "aux",
    "auxpass",
    "prt",
    "mark",
    "cc",
    "punct",
)
SUBJECT_RELATIONS = ("nsubj", "nsubjpass", "csubj", "expl")

type Children = dict[Word | None, list[Word]]


def build_tree(words: Parse) -> str:
    """Return the constituency tree of `words` in Penn brackets. Its leaves are the tokens, in order."""
    children = _projectivize_parse(words)
    phrases = [_format_phrase(root, children) for root in children[None]]
    return phrases[0] if len(phrases) == 1 and phrases[0].startswith("(S ") else _format_node("S", phrases)


def _projectivize_parse(words: Parse) -> Children:
    """Return the children of each of `words`, after lifting each non-projective arc to its head's head.

    Brackets cannot cross, so the tree needs a projective parse. The roots are the children of `None`.
    """
    heads = {word: word.head for word in words}
    index_by_word = {word: index for index, word in enumerate(words)}

    def is_descendant(word: Word | None, head: Word) -> bool:
        """Return whether `word` is `head` or lies below it."""
        while word is not None and word is not head:
            word = heads[word]
        return word is head

    has_changed = True
    while has_changed:
        has_changed = False
        for word, head in heads.items():
            if head is not None:
                low, high = sorted((index_by_word[word], index_by_word[head]))
                if not all(is_descendant(between, head) for between in words[low + 1 : high]):
                    heads[word], has_changed = heads[head], True
    children: Children = defaultdict(list)
    for word, head in heads.items():
        children[head].append(word)
    return children


def _format_phrase(word: Word, children: Children) -> str:
    """Return the bracketed phrase that `word` heads, given each word's `children`."""
    leaf = _format_node(word.tag, [word.text.translate(ESCAPES)])
    if not children[word] and word.dep in LEAF_RELATIONS:
        return leaf
    left_children = [child for child in children[word] if child.start < word.start]
    right_children = children[word][len(left_children) :]
    left, right = ([_format_phrase(child, children) for child in side] for side in (left_children, right_children))
    # Closing punctuation belongs to the sentence, not to its last phrase.
    punctuation = [right.pop()] if word.head is None and right_children and right_children[-1].dep == "punct" else []
    if word.is_verb or word.tag == "MD":
        subject_end = max(
            (index + 1 for index, child in enumerate(left_children) if child.dep in SUBJECT_RELATIONS), default=0
        )
        predicate = _format_node("VP", [*left[subject_end:], leaf, *right])
        return (
            _format_node("S", [*left[:subject_end], predicate, *punctuation])
            if subject_end or punctuation
            else predicate
        )
    if word.tag.startswith(NOMINAL_TAGS):
        phrase = _format_node("NP", [*left, leaf])
        phrase = _format_node("NP", [phrase, *right]) if right else phrase
    elif word.tag in ("IN", "TO") or word.dep in ("prep", "agent"):
        phrase = _format_node("PP", [*left, leaf, *right])
    elif left or right:
        phrase = _format_node({"JJ": "ADJP", "RB": "ADVP"}.get(word.tag[:2], "X"), [*left, leaf, *right])
    else:
        phrase = leaf
    return _format_node("S", [phrase, *punctuation]) if punctuation else phrase


def _format_node(label: str, parts: list[str]) -> str:
    """Return the bracketed tree node with `label` and the children `parts`."""
    return f"({' '.join([label, *parts])})"
