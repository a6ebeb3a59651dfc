"""The role model: a linear function of the difference between two participants' embeddings, for each verb."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from baselines.backbones.vectors import Vectors
from baselines.language.lexicon import LOOKING_VERBS
from datasets_build.utils.errors import InvalidFileError
from datasets_build.utils.record import Record

DEFAULT_MODEL_FILE = Path(__file__).with_name("model.safetensors")
VERB_SYNONYMS = dict.fromkeys(LOOKING_VERBS, "watch") | dict.fromkeys(("carry", "lift", "cradle"), "hold")


class RoleModelInfo(Record):
    """The metadata in a role model's file."""

    detector: str  # a directory or a repository of the Hugging Face Hub
    encoder: str
    verbs: tuple[str, ...]  # lemmas without a particle
    trained_on: tuple[str, ...] = ()  # as BENCHMARK/SPLIT
    seen: tuple[str, ...] = ()  # the photographs of those splits, as COLLECTION:ID


@dataclass(frozen=True)
class RoleModel:
    """`weights` has a row for each of `info.verbs`, and a last row for every other verb."""

    info: RoleModelInfo
    weights: Vectors

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the model that `write` stored at `path`."""
        try:
            with safe_open(path, "numpy") as file:
                return cls(RoleModelInfo.model_validate_json(file.metadata()["info"]), file.get_tensor("weights"))
        except (OSError, SafetensorError, ValidationError, KeyError, TypeError) as error:
            raise InvalidFileError(f"roles={path} is not a role model ({error}).") from error

    def write(self, path: Path) -> None:
        """Store the model at `path`, as safetensors."""
        save_file({"weights": self.weights}, path, {"info": self.info.model_dump_json()})

    def compute_logits(self, differences: Vectors, verbs: Sequence[str]) -> Vectors:
        """Return the log-odds that A does `verbs[i]` to B and not the reverse. `differences[i]` is A minus B."""
        index_by_verb = {verb: index for index, verb in enumerate(self.info.verbs)}
        indices = [index_by_verb.get(normalize_verb(verb), -1) for verb in verbs]
        return np.asarray(np.sum(differences * self.weights[indices], axis=1))


def normalize_verb(lemma: str) -> str:
    """Return the verb under which the model knows `lemma`: "watch" for "look at"."""
    head = lemma.partition(" ")[0]
    return VERB_SYNONYMS.get(head, head)


def fit_weights(
    differences: Vectors, verb_indices: NDArray[np.int64], penalties: Vectors, verb_fraction: float
) -> Vectors:
    """Return `RoleModel.weights` from a ridge regression of 1 on the agent-minus-patient `differences`.

    A verb's weights are a part that all verbs share plus its own, which has `verb_fraction` of the prior variance.
    `penalties` has each example's ridge penalty, relative to the mean squared norm of `differences`.
    """
    is_verb = np.arange(verb_indices.max() + 2)[:, None] == verb_indices  # the last row matches no example
    verb_kernel = 1 - verb_fraction + verb_fraction * is_verb
    products = differences.astype(np.float64) @ differences.T
    gram = products * verb_kernel[verb_indices] + np.diag(penalties * products.diagonal().mean())
    coefficients = np.linalg.solve(gram, np.ones(len(differences)))
    return np.asarray((verb_kernel * coefficients) @ differences, np.float32)
