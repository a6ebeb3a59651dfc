"""tree-as-text: CLIP's text tower, fine-tuned on the caption's linearized syntax tree."""

import re
from collections.abc import Sequence

from baselines import language
from baselines.adapters.trainable import TrainableAdapter
from baselines.training.recipes import TreeRecipe
from datasets_build.schema import Caption, CaptionField
from datasets_build.utils.errors import InvalidFileError
lazy from baselines.training.encoder import TextEncoder

# Round brackets in the sentence itself become square, to distinguish them from the tree's.
_ESCAPES = {"-LRB-": "[", "-RRB-": "]", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}


def linearize_tree(tree: str) -> str:
    """Convert the Penn `tree` to its words, with unlabelled brackets around each branching phrase except the root.

    Spaces keep each bracket a separate token: `( a dog ) ( chases ( a pig ) )`.
    """
    tokens = re.findall(r"[()]|[^\s()]+", re.sub(r"\(\s*[^\s()]*", "( ", tree))
    stack: list[list[str]] = [[]]  # the children of each open phrase
    for token in tokens:
        if token == "(":
            stack.append([])
        elif token != ")":
            stack[-1].append(_ESCAPES.get(token, token))
        elif len(parts := stack.pop()) > 1 and stack:
            stack[-1].append(f"( {' '.join(parts)} )")
        elif stack:
            stack[-1] += parts
        else:
            break
    if len(stack) != 1:
        raise InvalidFileError(f"Unbalanced brackets in the tree {tree}. Correct it, or use --set parse=true.")
    [root] = stack
    return root[0].removeprefix("( ").removesuffix(" )") if len(root) == 1 else " ".join(root)


class TreeAsText(TrainableAdapter[TreeRecipe]):
    """Fine-tunes the text tower to read a caption's syntax tree."""

    name = "tree-as-text"
    default_benchmark = "scenes-ambiguous"
    recipes = {
        "default": TreeRecipe(
            epochs=12,
            patience=6,
            batch=16,
            learning_rate=1e-3,
            tower_rate=3e-3,
            contrast=0.1,
            choice=1,
            text_blocks=2,
            rank=8,
            spelling="brackets",
            correction=True,
        ),
        "roles": TreeRecipe(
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
            spelling="brackets",
            correction=False,
        ),
        "paper": TreeRecipe(epochs=500, batch=8, learning_rate=1e-5, spelling="penn", correction=False),
    }

    @property
    def structure_fields(self) -> tuple[CaptionField, ...]:
        """The syntax tree."""
        return ("tree",)

    def convert_captions(self, captions: Sequence[Caption]) -> list[Caption]:
        """Replace each of `captions` with its tree as text, in the recipe's notation."""
        trees = [caption.tree or "" for caption in language.annotate(captions, "tree")]
        return [Caption(linearize_tree(tree) if self.recipe.spelling == "brackets" else tree) for tree in trees]

    def create_encoder(self) -> TextEncoder:
        """Create an encoder on the backbone's text tower, with a correction layer if the recipe has one."""
        towers = self.create_tuned_towers()
        return TextEncoder(towers, towers.embed_texts([""]).shape[1] if self.recipe.correction else None)
