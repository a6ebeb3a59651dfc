"""Scores and generates answers about an image with an image-text-to-text model, which encodes the image once."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import batched, chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor

from baselines.backbones.kernels import DTYPES, get_execution_device, inference_context
from baselines.backbones.library_logging import silence_transformers
from baselines.backbones.optimized.fast_path import FastPath
from baselines.backbones.optimized.fast_smolvlm import pack_layers, use_fused_layers
from baselines.backbones.pretrained import load_pretrained
from baselines.generative.chat import Chat, Exchange
from baselines.generative.likelihood import (
    Continuation,
    Prefix,
    compute_unsaturated_log_probabilities,
    score_separately,
    score_with_prefix_tree,
    supports_prefix_tree,
)
from baselines.generative.output_layer import keep_logits_in_fp32
from benchmarks.execution.runtime import Precision
from datasets_build.utils.errors import UnsupportedError

BATCH_TOKEN_COUNT = 4096  # of all the images and exchanges in a forward pass; it bounds the cache and the logits
GENERATION_TOKEN_COUNT = 8192  # of the images, questions and replies in a call of `generate`; it bounds the cache
UNBATCHED_DEVICE_TYPES = ("cpu",)  # one image saturates a CPU, so padding would only add work
_PLACEHOLDER_EXCHANGE = Exchange("What is this?", "Yes")
_GREEDY_OPTIONS = {  # these override the model's generation_config.json
    "do_sample": False,
    "num_beams": 1,
    "use_cache": True,
    "cache_implementation": None,
    "return_dict_in_generate": True,
    "output_logits": True,
}


@dataclass(frozen=True, eq=False)
class PreprocessedImage:
    """An image, and the model's inputs for that image with a placeholder exchange."""

    image: Image
    inputs: Any

    @property
    def token_count(self) -> int:
        """The length of `inputs`, including the placeholder exchange."""
        return int(self.inputs["input_ids"].shape[1])

    @property
    def input_layout(self) -> list[tuple[int, ...]]:
        """The trailing dimensions of the image tensors. Images with equal layouts can share a forward pass."""
        shapes = (getattr(value, "shape", ()) for value in self.inputs.values())
        return [tuple(shape[1:]) for shape in shapes if shape != self.inputs["input_ids"].shape]


class _Query(NamedTuple):
    """An exchange about an image, with its tokens."""

    image: PreprocessedImage
    exchange: Exchange
    continuation: Continuation


class _Prompt(NamedTuple):
    """A question about an image, with the tokens that follow the image."""

    image: PreprocessedImage
    question: str
    tokens: tuple[int, ...]


class _Reply(NamedTuple):
    """The generated tokens, and the logits from which the first was selected."""

    tokens: list[int]
    first_logits: Tensor


type _QueryGroup = list[_Query]  # the queries of one image


class VisionLanguageModel:
    """The decoder-only chat model in `directory`, loaded with `device_map` at `precision`. `tiles` enables tiling."""

    def __init__(self, directory: Path, device_map: str, precision: Precision, tiles: bool) -> None:
        model_class = transformers.AutoModelForImageTextToText
        self.model, processor = load_pretrained(model_class, directory, DTYPES[precision], device_map)
        if self.model.config.is_encoder_decoder:
            raise UnsupportedError(f"{type(self.model).__name__} is an encoder-decoder. Use a decoder-only model.")
        self.chat = Chat(processor, tiles)
        keep_logits_in_fp32(self.model)
        self._device = get_execution_device(self.model)
        self._vision_layers = pack_layers(self.model)
        self._precision = precision
        self._placeholder_tokens = list(self.chat.build_continuations([_PLACEHOLDER_EXCHANGE])[0].tokens)
        self._fast_path = FastPath("encoding each image once")
        self._batch_fast_path = FastPath("batches of images")
        self._generation_fast_path = FastPath("generating from an image's cache")

    def preprocess(self, image: Image) -> PreprocessedImage:
        """Run the processor on `image`."""
        return PreprocessedImage(image, self.chat.build_inputs(image, _PLACEHOLDER_EXCHANGE))

    def compute_log_likelihoods(
        self, images: Sequence[PreprocessedImage], exchanges: Sequence[Exchange], mean: bool = False
    ) -> NDArray[np.float64]:
        """Return the log-probability of the answer of `exchanges[i]` about `images[i]`.

        It is the sum over the answer's tokens, or their `mean`. A repeated image is the same object each time.
        """
        queries = self._create_queries(images, exchanges)
        groups: dict[PreprocessedImage, _QueryGroup] = {}
        for query in queries:
            groups.setdefault(query.image, []).append(query)
        sums: dict[_Query, float] = {}
        with inference_context(self.model, self._precision):
            for batch in self._iter_batches(list(groups.values())):
                score = self._score_fast if self._can_use_fast_path(batch) else self._score_reference
                sums.update(zip(batch, score(batch).sum(dim=1).tolist(), strict=True))
        return np.array([sums[query] / (len(query.continuation.scored_tokens) if mean else 1) for query in queries])

    def generate_replies(
        self, images: Sequence[PreprocessedImage], questions: Sequence[str], max_token_count: int
    ) -> list[str]:
        """Return the greedy reply of at most `max_token_count` tokens to `questions[i]` about `images[i]`.

        A repeated image is the same object each time.
        """
        prompts = self._create_prompts(images, questions)
        length = max(prompt.image.token_count + len(prompt.tokens) for prompt in prompts) + max_token_count
        batch_size = max(1, GENERATION_TOKEN_COUNT // length)
        distinct_images = sorted(dict.fromkeys(images), key=lambda image: image.input_layout)
        replies: dict[_Prompt, _Reply] = {}
        with inference_context(self.model, self._precision):
            for _, compatible_images in groupby(distinct_images, key=lambda image: image.input_layout):
                for batch_images in batched(compatible_images, batch_size, strict=False):
                    batch = [prompt for prompt in prompts if prompt.image in batch_images]
                    if supports_prefix_tree(self.model, length) and self._verify_generation(batch):
                        replies.update(zip(batch, self._generate_fast(batch, max_token_count, batch_size), strict=True))
                    else:
                        replies.update(zip(batch, self._generate_reference(batch, max_token_count), strict=True))
        return [self.chat.decode_reply(replies[prompt].tokens) for prompt in prompts]

    def _create_prompts(self, images: Sequence[PreprocessedImage], questions: Sequence[str]) -> list[_Prompt]:
        """Pair `images[i]` with `questions[i]` and its tokens."""
        return list(map(_Prompt, images, questions, map(tuple, self.chat.tokenize_prompts(questions)), strict=True))

    def _verify_generation(self, prompts: Sequence[_Prompt]) -> bool:
        """Verify `_generate_fast` on the first token's logits for two padded probes, unless that is already decided."""
        images = sorted(dict.fromkeys(prompt.image for prompt in prompts), key=lambda image: image.token_count)
        question = prompts[0].question
        return self._generation_fast_path.verify(
            self._create_prompts([images[0], images[-1]], [question, question[: len(question) // 2]]),
            lambda probes: torch.stack([reply.first_logits for reply in self._generate_fast(probes, 1, len(probes))]),
            lambda probes: torch.stack([reply.first_logits for reply in self._generate_reference(probes, 1)]),
        )

    def _generate_fast(self, prompts: Sequence[_Prompt], max_token_count: int, batch_size: int) -> list[_Reply]:
        """Generate the replies to `prompts`, `batch_size` at a time, with each image encoded once."""
        images = list(dict.fromkeys(prompt.image for prompt in prompts))
        prefix = self._encode_image_prefixes(images)
        replies = []
        for batch in batched(prompts, batch_size, strict=False):
            rows = [images.index(prompt.image) for prompt in batch]
            caches = deepcopy(prefix.cache)  # the model appends to the cache
            for cache in caches.values():
                cache.batch_select_indices(torch.tensor(rows))
            inputs = {name: tensor.to(self._device) for name, tensor in _pad_prompts(batch, rows, prefix).items()}
            replies += self._generate({**inputs, **caches}, max_token_count)
        return replies

    def _generate_reference(self, prompts: Sequence[_Prompt], max_token_count: int) -> list[_Reply]:
        """Generate the reply to each of `prompts` from the processor's full inputs, one at a time."""
        all_inputs = (self.chat.build_prompt_inputs(prompt.image.image, prompt.question) for prompt in prompts)
        return [self._generate(inputs.to(self._device), max_token_count)[0] for inputs in all_inputs]

    @silence_transformers()
    def _generate(self, inputs: Mapping[str, Any], max_token_count: int) -> list[_Reply]:
        """Return the greedy reply to each row of `inputs`. The model's stop tokens and penalties apply."""
        output = self.model.generate(**inputs, max_new_tokens=max_token_count, **_GREEDY_OPTIONS)
        reply_tokens = output.sequences[:, inputs["input_ids"].shape[1] :].tolist()
        return list(map(_Reply, reply_tokens, output.logits[0].cpu(), strict=True))

    def _create_queries(self, images: Sequence[PreprocessedImage], exchanges: Sequence[Exchange]) -> list[_Query]:
        """Pair `images[i]` with `exchanges[i]`. Each distinct exchange is rendered and tokenized once."""
        distinct = list(dict.fromkeys(exchanges))
        continuations = dict(zip(distinct, self.chat.build_continuations(distinct), strict=True))
        pairs = zip(images, exchanges, strict=True)
        return [_Query(image, exchange, continuations[exchange]) for image, exchange in pairs]

    def _iter_batches(self, groups: Sequence[_QueryGroup]) -> Iterator[list[_Query]]:
        """Yield the queries of several `groups` at a time if the device and the model allow it, or else of one."""
        if self._device.type in UNBATCHED_DEVICE_TYPES:
            yield from groups
            return
        for batch_groups in _pack_groups(groups):
            batch = list(chain.from_iterable(batch_groups))
            yield from [batch] if len(batch_groups) > 1 and self._can_batch(batch) else batch_groups

    def _can_use_fast_path(self, queries: Sequence[_Query]) -> bool:
        """Return whether a prefix tree supports `queries` and passes verification on one image."""
        image_length = max(query.image.token_count for query in queries)
        length = image_length + max(len(query.continuation.tokens) for query in queries)
        probe_images = [queries[0].image] * 2
        return supports_prefix_tree(self.model, length) and self._verify(self._fast_path, probe_images, queries[0])

    def _can_batch(self, queries: Sequence[_Query]) -> bool:
        """Return whether the fast path supports `queries` and passes verification on two of their images."""
        images = sorted(dict.fromkeys(query.image for query in queries), key=lambda image: image.token_count)
        probe_images = [images[0], images[-1]]  # the pair with the most padding
        return self._can_use_fast_path(queries) and self._verify(self._batch_fast_path, probe_images, queries[0])

    def _verify(self, fast_path: FastPath, images: Sequence[PreprocessedImage], query: _Query) -> bool:
        """Verify `fast_path` on two `images` with probes derived from `query`, unless that is already decided."""

        def create_probe_queries(indices: Sequence[int]) -> list[_Query]:
            queries = self._create_queries(images, _create_probe_exchanges(query.exchange))
            return [queries[index] for index in indices]

        return fast_path.verify(
            range(len(images)),
            lambda indices: self._score_fast(create_probe_queries(indices)),
            lambda indices: self._score_reference(create_probe_queries(indices)),
        )

    def _score_fast(self, queries: Sequence[_Query]) -> Tensor:
        """Return the token log-probabilities of each answer, with each image and shared prefix computed once.

        The `queries` of one image are consecutive.
        """
        groups = groupby(queries, key=lambda query: query.image)
        rows = {image: [query.continuation for query in group] for image, group in groups}
        prefix = self._encode_image_prefixes(list(rows))
        return score_with_prefix_tree(self.model, list(rows.values()), compute_unsaturated_log_probabilities, prefix)

    def _score_reference(self, queries: Sequence[_Query]) -> Tensor:
        """Return the token log-probabilities of each answer, from one full forward pass each."""
        inputs = (self.chat.build_inputs(query.image.image, query.exchange) for query in queries)
        continuations = [query.continuation for query in queries]
        return score_separately(self.model, continuations, compute_unsaturated_log_probabilities, inputs)

    def _encode_image_prefixes(self, images: Sequence[PreprocessedImage]) -> Prefix:
        """Run the vision tower, and the language model up to each last image token. Return the key-value cache."""
        lengths = [image.token_count - len(self._placeholder_tokens) for image in images]
        rows = [self._select_prefix_inputs(image, max(lengths)) for image in images]
        inputs = {name: torch.cat([row[name].to(self._device) for row in rows]) for name in rows[0]}
        with use_fused_layers(self._vision_layers):
            output = self.model.base_model(**inputs, use_cache=True)
        cache = {name: value for name, value in output.items() if isinstance(value, transformers.Cache)}
        offsets = getattr(self.model.base_model, "rope_deltas", None)  # set by multimodal rotary embeddings
        next_positions = lengths if offsets is None else np.add(lengths, offsets.flatten().tolist()).tolist()
        return Prefix(cache, lengths, next_positions)

    def _select_prefix_inputs(self, image: PreprocessedImage, padded_length: int) -> dict[str, Tensor]:
        """Return the inputs of `image` without the placeholder exchange, padded on the right to `padded_length`."""
        tokens = image.inputs["input_ids"]
        length = image.token_count - len(self._placeholder_tokens)
        if tokens[0, length:].tolist() != self._placeholder_tokens:
            raise ValueError("the image tokens do not precede the question")
        # The padding repeats the placeholder's last text token. Causal attention hides it from the earlier tokens.
        columns = [*range(length), *[-1] * (padded_length - length)]
        return {
            name: value[:, columns] if value.shape == tokens.shape else value for name, value in image.inputs.items()
        }


def _pad_prompts(prompts: Sequence[_Prompt], rows: Sequence[int], prefix: Prefix) -> dict[str, Tensor]:
    """Return the inputs of `generate` in which `prompts[i]` follows row `rows[i]` of `prefix`.

    The masked padding lies between the image and the question, so that all prompts end in the last column.
    """
    shape = len(prompts), max(prefix.lengths) + max(len(prompt.tokens) for prompt in prompts)
    token_ids, attention_mask, position_ids = torch.zeros((3, *shape), dtype=torch.long)
    for index, (prompt, row) in enumerate(zip(prompts, rows, strict=True)):
        image_length = prefix.lengths[row]
        start = shape[1] - len(prompt.tokens)
        token_ids[index] = prompt.tokens[-1]  # any other padding token would incur a repetition penalty
        token_ids[index, :image_length] = prompt.image.inputs["input_ids"][0, :image_length]
        token_ids[index, start:] = torch.tensor(prompt.tokens)
        attention_mask[index, :image_length] = 1
        attention_mask[index, start:] = 1
        position_ids[index, start:] = prefix.next_positions[row] + torch.arange(len(prompt.tokens))
    return {"input_ids": token_ids, "attention_mask": attention_mask, "position_ids": position_ids}


def _pack_groups(groups: Sequence[_QueryGroup]) -> Iterator[list[_QueryGroup]]:
    """Split `groups` into batches of one input layout and, with padding, about `BATCH_TOKEN_COUNT` tokens.

    A larger group is alone in its batch.
    """
    ordered = sorted(groups, key=lambda group: (group[0].image.input_layout, _count_tokens(group)))
    for _, compatible_groups in groupby(ordered, key=lambda group: group[0].image.input_layout):
        batch: list[_QueryGroup] = []
        for group in compatible_groups:
            if batch and (len(batch) + 1) * _count_tokens(group) > BATCH_TOKEN_COUNT:
                yield batch
                batch = []
            batch.append(group)
        yield batch


def _count_tokens(group: _QueryGroup) -> int:
    """Count the tokens of the image and of all the exchanges in `group`."""
    return group[0].image.token_count + sum(len(query.continuation.tokens) for query in group)


def _create_probe_exchanges(exchange: Exchange) -> list[Exchange]:
    """Derive two exchanges whose questions diverge at once, to verify the fast path.

    Their answer is long, since the probability of a single token is too weak a test.
    """
    answer = f"{exchange.answer} {exchange.question}"
    return [Exchange(exchange.question, answer), Exchange(exchange.question[::-1], answer)]
