"""ARO: relations and attributes on crops of Visual Genome images, and word order on COCO images."""

from functools import cache

from datasets_build.builders.upstream import read_packaged_lines

CITATION = (
    "Yuksekgonul et al. 2023, When and Why Vision-Language Models Behave like Bags-of-Words, and What to Do About It?"
)


@cache
def load_image_ids() -> frozenset[int]:
    """Return the packaged list of Visual Genome ids in ARO. It is incomplete, but needs no download."""
    return frozenset(map(int, read_packaged_lines(__file__, "image_ids.txt")))
