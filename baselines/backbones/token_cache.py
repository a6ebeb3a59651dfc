"""Tokenizes each text once per process for CLIP's BPE tokenizer, which is written in Python."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from open_clip.tokenizer import SimpleTokenizer, get_clean_fn

MAX_CACHE_BYTES = 128 * 2**20  # per tokenizer: about 450,000 of COCO's captions
TOKEN_DTYPE = np.dtype(">u4")  # big-endian, so that byte strings sort like the token sequences that they encode
_ENTRY_OVERHEAD_BYTES = 160  # of the key's and the value's object headers, and of a slot in the dict


class TokenCache:
    """Token ids by text, as `TOKEN_DTYPE` bytes, for one `SimpleTokenizer`. It is cleared when it is full."""

    def __init__(self, tokenizer: Any) -> None:
        self.stamp = _get_stamp(tokenizer)
        self._ids_by_text: dict[str, bytes] = {}
        self._byte_count = 0
        # The default cleaning only lower-cases plain ASCII, and no default token contains a space.
        self._splits_words = tokenizer.clean_fn is get_clean_fn("lower") and len(tokenizer.all_special_ids) == 2

    def tokenize(self, tokenizer: Any, texts: Sequence[str]) -> list[bytes]:
        """Return the ids of each of `texts` as `tokenizer` truncates them, with the start and end tokens."""
        start = _encode_ids([tokenizer.sot_token_id])
        end = _encode_ids([tokenizer.eot_token_id])
        max_size = _get_max_size(tokenizer)
        return [start + self._get_ids(tokenizer, text)[:max_size] + end for text in texts]

    def detect_truncation(self, tokenizer: Any, texts: Sequence[str]) -> list[bool]:
        """Return whether each of `texts` exceeds the context length of `tokenizer`."""
        max_size = _get_max_size(tokenizer)
        return [len(self._get_ids(tokenizer, text)) > max_size for text in texts]

    def _get_ids(self, tokenizer: Any, text: str) -> bytes:
        """Return `tokenizer.encode(text)`, from the cache if possible. Words are cached as texts too."""
        ids = self._ids_by_text.get(text)
        if ids is not None:
            return ids
        if self._splits_words and " " in text and text.isascii() and text.isprintable() and "&" not in text:
            ids = b"".join([self._get_ids(tokenizer, word) for word in text.split()])
        else:
            ids = _encode_ids(tokenizer.encode(text))
        self._byte_count += len(text) * (1 if text.isascii() else 4) + len(ids) + _ENTRY_OVERHEAD_BYTES
        if self._byte_count > MAX_CACHE_BYTES:
            self._ids_by_text.clear()
            self._byte_count = 0
        else:
            self._ids_by_text[text] = ids
        return ids


_cache_by_tokenizer: WeakKeyDictionary[Any, TokenCache] = WeakKeyDictionary()


def get_token_cache(tokenizer: Any) -> TokenCache | None:
    """Return the cache of `tokenizer`, or `None` unless it is a `SimpleTokenizer` that truncates without sampling."""
    if type(tokenizer) is not SimpleTokenizer or tokenizer.reduction_fn or not tokenizer.context_length:
        return None
    cache = _cache_by_tokenizer.get(tokenizer)
    if cache is None or cache.stamp != _get_stamp(tokenizer):
        cache = _cache_by_tokenizer[tokenizer] = TokenCache(tokenizer)
    return cache


def pad_sequences(sequences: Sequence[bytes], length: int) -> NDArray[np.int64]:
    """Decode `sequences` of `TOKEN_DTYPE` bytes, and pad them with zeros: (sequences, `length`)."""
    padded = np.array(sequences, f"S{length * TOKEN_DTYPE.itemsize}")
    return padded.view(TOKEN_DTYPE).reshape(len(sequences), length).astype(np.int64)


def _encode_ids(token_ids: Sequence[int]) -> bytes:
    return np.array(token_ids, TOKEN_DTYPE).tobytes()


def _get_max_size(tokenizer: Any) -> int:
    """Return the size in bytes of the ids that fit between the start and end tokens of `tokenizer`."""
    context_length: int = tokenizer.context_length
    return (context_length - 2) * TOKEN_DTYPE.itemsize


def _get_stamp(tokenizer: Any) -> list[object]:
    """Return a value that changes when an attribute of `tokenizer` is replaced, or its vocabulary is extended."""
    attributes = [value for name, value in vars(tokenizer).items() if name != "cache"]
    return [(id(value), len(value)) if isinstance(value, dict) else value for value in attributes]
