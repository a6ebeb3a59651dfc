"""CLIP fine-tuned on Visual Genome's relationships: the RelationCLIP paper's trained baseline."""

from collections.abc import Sequence
from pathlib import Path

from baselines.adapters.trainable import TrainableAdapter
from baselines.training.recipes import Recipe
from datasets_build.image_identity import VISUAL_GENOME, get_image_identifiers
from datasets_build.schema import Caption, Split
from datasets_build.utils.errors import InvalidArgumentError
lazy from baselines.training.encoder import TextEncoder
lazy from datasets_build.builders.vg_concept import load_checksums, load_image_ids


class FinetunedClip(TrainableAdapter[Recipe]):
    """Fine-tunes CLIP on plain captions."""

    name = "finetuned-clip"
    default_benchmark = "vg-mined"
    recipes = {
        "default": Recipe(epochs=10, patience=3, batch=32, learning_rate=1e-5, choice=1, text_blocks=3),
        "roles": Recipe(
            epochs=4,
            batch=32,
            learning_rate=1e-3,
            tower_rate=1e-3,
            contrast=0.1,
            choice=1,
            blind=1,
            scale=30,
            text_blocks=2,
            rank=8,
        ),
        "paper": Recipe(
            epochs=10, batch=10, learning_rate=3e-3, tower_rate=3e-3, weight_decay=0.05, decay=False, vision=True
        ),
    }

    def __init__(
        self,
        backbone: str | None = None,
        checkpoint: str | None = None,
        recipe: str | None = None,
        seed: int | None = None,
    ) -> None:
        """Take the settings of `TrainableAdapter` except `parse`, which does not apply to plain captions."""
        super().__init__(backbone, checkpoint, recipe, seed)

    def convert_captions(self, captions: Sequence[Caption]) -> list[Caption]:
        """Return `captions` unchanged."""
        return list(captions)

    def create_encoder(self) -> TextEncoder:
        """Create an encoder that is the backbone's text tower."""
        return TextEncoder(self.create_tuned_towers())

    def fit(self, train: Split, validation: Split | None, out: Path | None = None) -> None:
        """Train as `TrainableAdapter.fit` does, after checking `train` and `validation` for vg-concept's images."""
        for split in filter(None, (train, validation)):
            _reject_test_images(split)
        super().fit(train, validation, out)


def _reject_test_images(split: Split) -> None:
    """Raise if an image of `split` is in vg-concept, by file hash or by Visual Genome id."""
    test_identifiers = {*load_checksums().values(), *(f"{VISUAL_GENOME}:{image_id}" for image_id in load_image_ids())}
    identifiers = get_image_identifiers(split)
    for row in split.rows:
        for image in row.images:
            if not test_identifiers.isdisjoint(identifiers[image.digest]):
                raise InvalidArgumentError(
                    f"{split.info.name}, {split.name} row {row.id}: {image.path} is one of vg-concept's images, "
                    "on which finetuned-clip is tested. Remove such rows, or train on vg-mined."
                )
