"""Recipes: the hyperparameters of a training run, apart from its backbone, dataset and seed."""

from collections.abc import Mapping
from typing import Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from datasets_build.utils.errors import InvalidArgumentError
from datasets_build.utils.record import Record


class Recipe(Record):
    """The hyperparameters common to all trainable adapters.

    Field names are stored in checkpoints and hashed into their pins. A default applies to checkpoints that lack the
    field, so it must never change, and a new field must default to a falsy value.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    epochs: NonNegativeInt
    patience: NonNegativeInt = 0  # epochs without improvement before stopping; 0 runs all and keeps the last
    batch: PositiveInt  # the batch size in rows or, if `choice` is 0, positive pairs; a row is never split
    learning_rate: PositiveFloat  # of new layers
    tower_rate: PositiveFloat = 1e-5  # the learning rate of pretrained layers, or of their LoRA updates
    weight_decay: NonNegativeFloat = 0.01
    decay: bool = True  # whether both learning rates decay linearly to zero
    contrast: NonNegativeFloat = 1.0  # the weight of CLIP's symmetric cross-entropy over the batch
    choice: NonNegativeFloat = 0.0  # the weight of the pairwise loss within each row
    blind: NonNegativeFloat = 0.0  # the weight of the L2 penalty on `compute_text_prior_margins`
    scale: PositiveFloat = 100.0  # the logit scale, as in OpenAI's models
    text_blocks: NonNegativeInt | Literal["all"] = "all"  # how many of the text tower's last blocks are trained
    rank: NonNegativeInt = 0  # the LoRA rank for those blocks' matrices; 0 fine-tunes the blocks fully
    vision: bool = False  # whether the vision tower is trained
    precision: Literal["fp32", "bf16"] = "fp32"


class TreeRecipe(Recipe):
    """The recipe of `tree-as-text`."""

    spelling: Literal["brackets", "penn"]
    correction: bool  # whether a learned correction is added to the tower's output


class GraphRecipe(Recipe):
    """The recipe of `clip-gcn`."""

    fusion: Literal["residual", "reweigh", "concatenate"]
    layers: PositiveInt
    width: PositiveInt
    dropout: float = Field(ge=0, lt=1)
    caution: NonNegativeFloat = 0.0  # the residual is scaled by the fraction of words seen in training, to this power
    clause: bool = False  # whether the graph is that of the main clause alone, which is the same in either voice
    prompt: str = ""  # prepended to a node's word when CLIP embeds it


def parse_recipe(spec: str, recipes: Mapping[str, Recipe]) -> Recipe:
    """Parse `spec`, a name in `recipes` followed by any overrides: `paper,epochs=3,precision=bf16`."""
    name, *overrides = (part.strip() for part in spec.split(","))
    if name not in recipes:
        raise InvalidArgumentError(
            f"Unknown recipe {name!r}. Choose from: {', '.join(recipes)}. Overrides follow it, as in default,epochs=3."
        )
    fields = recipes[name].model_dump()
    for key, _, value in (override.partition("=") for override in overrides):
        if key not in fields:
            raise InvalidArgumentError(f"The recipe has no field {key!r}. Its fields are: {', '.join(fields)}.")
        fields[key] = value
    try:
        return recipes[name].model_validate(fields)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise InvalidArgumentError(f"Invalid recipe {spec}: {first_error['loc'][0]}: {first_error['msg']}.") from error
