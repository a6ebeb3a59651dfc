"""The `clip` and `slip` adapters, which score a pair by the cosine of an unmodified backbone's embeddings."""

from baselines.backbones.clip_encoder import Clip
from datasets_build.utils.errors import InvalidArgumentError

__all__ = ["Clip", "Slip"]


class Slip(Clip):
    """Scores the cosine of the image and caption embeddings, with SLIP's weights."""

    name = "slip"

    def __init__(self, backbone: str = "slip:base") -> None:
        if not backbone.startswith("slip:"):
            raise InvalidArgumentError(
                f"The slip adapter takes --backbone slip:NAME_OR_FILE. For {backbone}, use clip."
            )
        super().__init__(backbone)
