"""`aro-order`: ARO's COCO-Order. Upstream reshuffles on each load; here a hash of the row id fixes every shuffle."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

lazy import spacy

from datasets_build.builders import aro, coco
from datasets_build.builders.listed import illustrated
from datasets_build.schema import Draft
from datasets_build.schema.manifest import DatasetInfo, DroppedRow, TaskType
from datasets_build.utils.errors import LibraryImportError
from datasets_build.utils.hashing import hash_json

SEED = 0
MAX_WORDS = 30
TAGGER = "en_core_web_sm"
INFO = DatasetInfo(
    name="aro-order",
    version="1.0.0-karpathy",
    shape=TaskType.CHOOSE_CAPTION,
    description="ARO's COCO-Order: a photograph, its caption, and up to four shuffles of the caption's words. The "
    "shuffles are fixed here and random upstream, so figures agree with a paper's only up to that noise.",
    licence=coco.INFO.licence,
    citation=f"{aro.CITATION} Photographs and captions: {coco.INFO.citation}",
    republish="annotations",
)

type TaggedSentence = Sequence[tuple[str, str]]  # each word with its Penn Treebank tag


def build(source: Path | None, work: Path) -> Draft:
    """Build `aro-order` by shuffling the COCO captions in `source`, or those downloaded into `work`."""
    table = coco.read_table(source, work)
    tagger_version, sentences = tag_sentences(row.captions[0] for row in table.rows)
    rows, dropped = [], []
    for row, sentence in zip(table.rows, sentences, strict=True):
        if false_captions := make_false_captions(sentence, row.id):
            rows.append(replace(row, captions=(normalize_caption(row.captions[0]), *false_captions)))
        else:
            dropped.append(DroppedRow(id=row.id, reason="no shuffle differs from the caption"))
    info = INFO.model_copy(update={"version": f"{table.info.version}-tagger-{tagger_version}"})
    full_row_count = table.full_row_count - len(dropped)
    return illustrated(replace(table, info=info, rows=rows, dropped=dropped, full_row_count=full_row_count))


def tag_sentences(sentences: Iterable[str]) -> tuple[str, Iterator[TaggedSentence]]:
    """Tag `sentences` with upstream's part-of-speech model. Also return its version, on which the rows depend."""
    try:
        nlp = spacy.load(TAGGER, enable=["tok2vec", "tagger"])
    except OSError as error:
        raise LibraryImportError(f"aro-order needs spaCy's English model: python -m spacy download {TAGGER}") from error
    tagged = ([(token.text, token.tag_) for token in doc if not token.is_space] for doc in nlp.pipe(sentences))
    return nlp.meta["version"], tagged


def make_false_captions(sentence: TaggedSentence, row_id: str) -> list[str]:
    """Apply upstream's four shuffles to `sentence`, seeded by `row_id`. Omit duplicates and the original order."""
    words = [word for word, _ in sentence]
    indices = range(len(words))
    nouns = [index for index, (_, tag) in enumerate(sentence) if tag.startswith("NN")]
    adjectives = [index for index, (_, tag) in enumerate(sentence) if tag.startswith("JJ")]
    others = [index for index in indices if index not in nouns + adjectives]
    trigrams = [indices[start : start + 3] for start in indices[::3]]

    def shuffle_items(items: Sequence[int], salt: str) -> list[int]:
        return sorted(items, key=lambda item: hash_json(SEED, row_id, salt, item))

    def shuffle_within_groups(groups: Sequence[Sequence[int]], salt: str) -> list[int]:
        mapping = {old: new for group in groups for old, new in zip(group, shuffle_items(group, salt), strict=True)}
        return [mapping.get(index, index) for index in indices]

    def join_words(permutation: Sequence[int]) -> str:
        return normalize_caption(" ".join(words[index] for index in permutation))

    # These strings are hash salts: changing one changes the dataset.
    permutations = [
        shuffle_within_groups([nouns, adjectives], "nouns and adjectives"),
        shuffle_within_groups([others], "all but nouns and adjectives"),
        shuffle_within_groups(trigrams, "within trigrams"),
        [index for trigram in shuffle_items(range(len(trigrams)), "trigrams") for index in trigrams[trigram]],
    ]
    original = join_words(indices)
    return [caption for caption in dict.fromkeys(map(join_words, permutations)) if caption != original]


def normalize_caption(caption: str) -> str:
    """Lower-case `caption`, remove most punctuation and truncate it to `MAX_WORDS`, as upstream does."""
    return " ".join(re.sub(r'[.!"()*#:;~]', " ", caption.lower()).split()[:MAX_WORDS])
