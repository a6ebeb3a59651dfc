"""The backbone and the captions of the format-1 checkpoints in `tests/released/checkpoints`."""

import numpy as np

from datasets_build.schema import Caption, Graph

BACKBONE = "Fixed-ViT:random"
CONFIG = {
    "embed_dim": 8,
    "vision_cfg": {"image_size": 32, "layers": 1, "width": 16, "head_width": 8, "patch_size": 8},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 2},
}
CAPTIONS = [
    Caption(
        f"the {subject} faces the table",
        tree=f"(S (NP (DT the) (NN {subject})) (VP (VBZ faces) (NP (DT the) (NN table))))",
        graph=Graph.from_predicates(["face", subject, "table"], [(0, [1, 2])]),
    )
    for subject in ("dog", "clown")  # one word in the training vocabulary, and one outside it
]


def register_base(directory):
    """Save the backbone's weights in `directory`, and register it with open_clip.

    The weights come from NumPy's legacy generator, so their hash is the same under any version of torch.
    """
    import open_clip
    from safetensors.numpy import save_file

    rng = np.random.RandomState(0)
    path = directory / "base.safetensors"
    shapes = {name: tuple(tensor.shape) for name, tensor in open_clip.CLIP(**CONFIG).state_dict().items()}
    save_file({name: np.asarray(rng.uniform(-0.5, 0.5, shapes[name]), np.float32) for name in sorted(shapes)}, path)
    open_clip.factory._MODEL_CONFIGS["Fixed-ViT"] = CONFIG
    open_clip.pretrained._PRETRAINED["Fixed-ViT"] = {"random": {"file": str(path), "quick_gelu": True}}
