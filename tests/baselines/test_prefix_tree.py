import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from baselines.backbones.optimized.prefix_tree import pack_sequences


def pack_lists(sequences):
    tokens = np.array([sequence + [0] * (77 - len(sequence)) for sequence in sequences])
    return pack_sequences(tokens, np.array([len(sequence) for sequence in sequences]))


def test_a_shared_prefix_is_laid_out_once():
    packed = pack_lists([[9, 1, 2, 8], [9, 1, 3, 8], [9, 4, 8]])
    assert packed.tokens.tolist() == [[9, 1, 2, 8, 3, 8, 4, 8]]
    assert packed.positions.tolist() == [[0, 1, 2, 3, 2, 3, 1, 2]]
    assert packed.end_indices.tolist() == [[3, 5, 7]]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=77), min_size=1, max_size=60), st.booleans())
def test_every_token_of_a_text_attends_to_exactly_its_prefix(texts, ordered):
    texts = sorted(texts) if ordered else texts
    packed = pack_lists(texts)
    for text, (pack_index, index) in zip(texts, (packed.end_indices >= 0).nonzero(), strict=True):
        attention_mask = packed.attention_mask[pack_index, 0]
        path = attention_mask[packed.end_indices[pack_index, index]]
        assert packed.tokens[pack_index][path].tolist() == text
        assert packed.positions[pack_index][path].tolist() == list(range(len(text)))
        assert torch.equal(attention_mask[path], path & torch.ones_like(attention_mask).tril()[path])
