"""The training losses, as functions of a logit matrix with one row per caption and one column per image."""

from torch import Tensor
from torch.nn import functional as F


def compute_contrastive_loss(logits: Tensor, is_positive: Tensor) -> Tensor:
    """Return CLIP's symmetric cross-entropy of `logits`, given the boolean labels `is_positive`."""
    caption_loss = _compute_row_cross_entropy(logits, is_positive)
    image_loss = _compute_row_cross_entropy(logits.T, is_positive.T)
    return (caption_loss + image_loss) / 2


def _compute_row_cross_entropy(logits: Tensor, is_positive: Tensor) -> Tensor:
    """Return the mean cross-entropy of the rows of `logits` that have a positive. Positives share the target evenly."""
    has_positive = is_positive.any(dim=1)
    labels = is_positive[has_positive]
    return F.cross_entropy(logits[has_positive], labels / labels.sum(dim=1, keepdim=True))


def compute_pairwise_loss(margins: Tensor) -> Tensor:
    """Return the mean logistic loss of `margins`, or zero if there are none."""
    return F.softplus(-margins).sum() / max(len(margins), 1)


def compute_margins(logits: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
    """Return `logits` at `positives` minus `logits` at `negatives`. Both are (2, choices): rows, then columns."""
    return logits[positives[0], positives[1]] - logits[negatives[0], negatives[1]]


def compute_text_prior_margins(logits: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
    """Return the text-prior component of each margin: its captions' difference in `logits`, averaged over images."""
    return compute_margins(logits.mean(dim=1, keepdim=True).expand_as(logits), positives, negatives)
