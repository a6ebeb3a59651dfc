import open_clip
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from baselines.backbones import token_cache
from baselines.backbones.token_cache import get_token_cache, pad_sequences

FRAGMENTS = [
    " ",
    "  ",
    "\t",
    "\x1b[1m",
    "&",
    "amp;",
    "&lt;",
    "'s",
    "'",
    "Dog",
    "a",
    "12",
    "!",
    "_",
    "Ã©",
    "Σ",
    "<end_of_text>",
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.characters(codec="ascii"), max_size=20).map("".join)


@pytest.fixture(scope="module", params=["lower", "canonicalize"])
def tokenizer(request):
    return open_clip.SimpleTokenizer(context_length=8, clean=request.param)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(texts=st.lists(TEXTS, min_size=1, max_size=5))
@example(texts=["", " ", "a b c d e f", "a b c d e f g", "The dog's 2 Toys!"])
def test_tokens_and_truncation_match_the_tokenizer(tokenizer, texts):
    cache = get_token_cache(tokenizer)
    assert pad_sequences(cache.tokenize(tokenizer, texts), 8).tolist() == tokenizer(texts).tolist()
    assert cache.detect_truncation(tokenizer, texts) == [len(tokenizer.encode(text)) > 6 for text in texts]


def test_a_cache_is_reused_until_its_tokenizer_is_modified(tokenizer, monkeypatch):
    cache = get_token_cache(tokenizer)
    cache.tokenize(tokenizer, ["an unseen zebra"])
    assert get_token_cache(tokenizer) is cache
    monkeypatch.setattr(tokenizer, "clean_fn", str.upper)
    tokens = pad_sequences(get_token_cache(tokenizer).tokenize(tokenizer, ["an unseen zebra"]), 8)
    assert tokens.tolist() == tokenizer(["an unseen zebra"]).tolist()


def test_a_full_cache_is_cleared(tokenizer, monkeypatch):
    monkeypatch.setattr(token_cache, "MAX_CACHE_BYTES", 1000)
    cache = token_cache.TokenCache(tokenizer)
    texts = [f"dog {index}" for index in range(50)]
    assert pad_sequences(cache.tokenize(tokenizer, texts), 8).tolist() == tokenizer(texts).tolist()
    assert len(cache._ids_by_text) <= 6
