"""Runs spaCy: loads it on first use, batches the texts and caches recent parses."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from itertools import batched

from cachetools import LRUCache
lazy import spacy
lazy from spacy.language import Language
lazy from spacy.tokens import Doc

from baselines.language.lexicon import TOKEN_SUBSTITUTES
from baselines.language.tag_correction import correct_relations, find_mistagged_verb
from baselines.language.words import TOKEN_PATTERN, Parse, Word
from benchmarks.execution.torch_state import preserve_random_state
from datasets_build.utils.errors import LibraryImportError

MODEL_NAME = "en_core_web_sm"
BATCH_SIZE = 256
MAX_CACHED_WORDS = 400_000
# A longer text is parsed in segments, which bounds both memory and the depth of a tree.
MAX_SEGMENT_TOKENS = 120

type Token = tuple[str, int]  # text, offset


# The latest parses, bounded in words rather than texts because a text may be of any length.
_parse_cache: LRUCache[str, Parse] = LRUCache(MAX_CACHED_WORDS, getsizeof=lambda words: len(words) + 1)


def require_parser() -> None:
    """Raise `LibraryImportError`, with the install command, if spaCy's English model is missing."""
    if find_spec(MODEL_NAME) is None:
        raise LibraryImportError(
            f"Parsing captions needs spaCy's English model. Install it with: python -m spacy download {MODEL_NAME}"
        )


def parse_texts(texts: Iterable[str]) -> Iterator[tuple[str, Parse]]:
    """Yield each distinct one of `texts` with its parse, in unspecified order."""
    uncached = []
    for text in dict.fromkeys(texts):
        if text in _parse_cache:
            yield text, _parse_cache[text]
        else:
            uncached.append(text)
    for batch in batched(uncached, BATCH_SIZE, strict=False):
        segments_by_text = [_split_segments(text) for text in batch]
        parses = iter(_parse_with_corrections([segment for segments in segments_by_text for segment in segments]))
        for text, segments in zip(batch, segments_by_text, strict=True):
            words = tuple(word for _ in segments for word in next(parses))
            if len(words) < _parse_cache.maxsize:
                _parse_cache[text] = words
            yield text, words


def _split_segments(text: str) -> list[list[Token]]:
    """Tokenize `text`, and split the tokens into segments of at most `MAX_SEGMENT_TOKENS`."""
    tokens = [(match.group(), match.start()) for match in TOKEN_PATTERN.finditer(text)]
    return [tokens[start : start + MAX_SEGMENT_TOKENS] for start in range(0, len(tokens), MAX_SEGMENT_TOKENS)]


def _parse_with_corrections(segments: Sequence[list[Token]]) -> list[Parse]:
    """Parse `segments`, reparse those with a mistagged verb using its substitute, and correct the relations."""
    model_inputs = [[_normalize_token(text) for text, _ in segment] for segment in segments]
    parses = _parse_segments(segments, model_inputs)
    mistagged = {index: verb for index, verb in enumerate(map(find_mistagged_verb, parses)) if verb}
    for index, verb in mistagged.items():
        model_inputs[index][verb.position] = verb.substitute
    reparses = _parse_segments([segments[index] for index in mistagged], [model_inputs[index] for index in mistagged])
    for (index, verb), words in zip(mistagged.items(), reparses, strict=True):
        if words[verb.position].is_verb:
            words[verb.position].tag = verb.tag
            parses[index] = words
    for words in parses:
        correct_relations(words)
    return parses


def _normalize_token(token: str) -> str:
    """Return `token` as model input. The model tags upper-case words as names, and cannot hash a lone surrogate."""
    normalized = token.lower().replace("’", "'").encode(errors="replace").decode()
    return TOKEN_SUBSTITUTES.get(normalized, normalized)


def _parse_segments(segments: Sequence[list[Token]], model_inputs: Sequence[list[str]]) -> list[Parse]:
    """Run the model on `model_inputs`, and return its parses with the original tokens of `segments`."""
    model = _load_model()  # must precede the use of `Doc`, so that spaCy is imported under the random-state guard
    docs = (Doc(model.vocab, words=words, sent_starts=_mark_sentence_starts(words)) for words in model_inputs)
    parses = []
    for segment, doc in zip(segments, model.pipe(docs, batch_size=BATCH_SIZE), strict=True):
        words = tuple(
            Word(*source_token, token.tag_, token.dep_) for source_token, token in zip(segment, doc, strict=True)
        )
        for word, token in zip(words, doc, strict=True):
            if token.head.i != token.i:
                word.head = words[token.head.i]
                word.head.children.append(word)
        parses.append(words)
    return parses


def _mark_sentence_starts(words: list[str]) -> list[bool | int | None]:
    """Return spaCy's `sent_starts` for `words`. Only end punctuation allows a break, or the model splits captions."""
    return [True, *(None if previous in (".", "!", "?") else False for previous in words[:-1])]


@cache
def _load_model() -> Language:
    """Load spaCy's tagger and parser once, without advancing any global random generator."""
    require_parser()
    with preserve_random_state():
        return spacy.load(MODEL_NAME, exclude=["ner", "senter", "attribute_ruler", "lemmatizer"])
