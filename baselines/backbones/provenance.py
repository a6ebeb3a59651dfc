"""The training data of known models, according to their model cards and papers.

A collection is listed if a training set uses its images, from any split. A web crawl is listed only by its name: it may
contain a benchmark's images, but not their annotations.
"""

import re
from pathlib import Path

from baselines.backbones.spec import OPENAI_ARCHITECTURE_PATTERN, remove_revision

UNKNOWN = "unknown"

_OPENAI_WEB = ("openai-web",)  # crawled images and YFCC100M; not published
_ANNOTATED = ("coco", "visual-genome")

# Repositories on the Hugging Face Hub, and SLIP's names. The first pattern that matches the full name applies.
_COLLECTIONS_BY_MODEL = {
    r"openai/clip-vit-[\w-]+|timm/\w+_clip(_\d+)?\.openai|sentence-transformers/clip-vit-[bl]-\d+": _OPENAI_WEB,
    # SigLIP 2's small models had their WebLI examples chosen by a teacher that was tuned on another, curated set.
    r"google/siglip2?-[\w-]+|timm/vit-[\w-]+-siglip2?[\w-]*": ("webli",),
    r"slip:(small|base|large)(_\d+ep)?": ("yfcc",),
    r"laion/mscoco_finetuned_coca-[\w.-]+": ("laion", "coco"),
    r"laion/(clip|coca)-[\w.-]*laion[\w.-]+": ("laion",),
    r"laion/clip-[\w.-]*(datacomp|commonpool)[\w.-]+": ("commonpool",),
    # The card names COCO and Open Images, and the paper Objects365 and Visual Genome.
    r"google/owlvit-[\w-]+": (*_OPENAI_WEB, *_ANNOTATED, "objects365", "open-images"),
    r"facebook/detr-resnet-(50|101)": ("imagenet", "coco"),
    r"facebook/dinov2-(small|base|large|giant)": ("imagenet", "lvd"),
    r"cidas/clipseg-[\w-]+": (*_OPENAI_WEB, "visual-genome"),  # PhraseCut annotates Visual Genome's images
    # The Cauldron holds VQAv2 and COCO-QA, on COCO's images, and Visual7W, on Visual Genome's.
    r"huggingfacetb/smolvlm(-256m|-500m)?-instruct": ("webli", "the-cauldron", "docmatix", *_ANNOTATED),
    # SmolVLM2's and Idefics3's cards list The Cauldron. Idefics2 was tuned on it, and pretrained on FLAVA's data.
    r"huggingfacetb/smolvlm2-[\w.-]+|huggingfacem4/idefics(2-8b(-chatty)?|3-[\w.-]+)": (
        "webli",
        "the-cauldron",
        *_ANNOTATED,
        UNKNOWN,
    ),
    r"facebook/flava-full|huggingfacem4/idefics2-8b-base": (*_ANNOTATED, "yfcc", "sbu", "conceptual-captions", UNKNOWN),
    r"google/owlv2-[\w-]+-(finetuned|ensemble)": ("coco", UNKNOWN),  # tuned on LVIS, which annotates COCO's images
    # InternVL 2.5's report lists VQAv2 and RefCOCO, on COCO, and GQA, on Visual Genome. InternVL3 builds on it.
    r"opengvlab/internvl(2_5|3)[\w.-]+": (*_ANNOTATED, UNKNOWN),
    r"salesforce/blip2?-[\w.-]*flickr": (*_ANNOTATED, "conceptual-captions", "sbu", "laion", "flickr30k"),
    r"salesforce/blip2?-[\w.-]+": (*_ANNOTATED, "conceptual-captions", "sbu", "laion"),
    r"llava-hf/[\w.-]+": (*_ANNOTATED, UNKNOWN),  # their instruction data; the rest differs by model
    r"(openai-community/)?gpt2(-medium|-large|-xl)?": ("webtext",),
}

# open_clip's tags, which name the training set. The `merged2b` of EVA-CLIP is LAION-2B and COYO-700M.
_COLLECTIONS_BY_TAG = {
    r"openai": _OPENAI_WEB,
    r"mscoco_finetuned_laion\w+": ("laion", "coco"),
    r"(frozen_)?laion(400m|2b|5b|_aesthetic)\w*": ("laion",),
    r"(datacomp|commonpool|dfn2b)\w*": ("commonpool",),
    r"merged2b\w+": ("laion", "coyo"),
    r"metaclip\w+": ("metaclip",),
    r"webli": ("webli",),
    r"yfcc15m": ("yfcc",),
    r"cc12m": ("conceptual-captions",),
}


def get_training_collections(model_name: str) -> tuple[str, ...]:
    """Return the collections that a model was trained on. `model_name` is a backbone spec or a Hub repository.

    They include `UNKNOWN` if any of its training data is not known, as for a directory or a fine-tuned checkpoint.
    """
    is_bare_repository = re.match(r"[\w.-]+/[a-z][\w.-]*@", model_name, re.IGNORECASE)  # but not ViT-B/32@FILE
    base, checkpoint_separator, _ = remove_revision(f"hf:{model_name}" if is_bare_repository else model_name).partition(
        "@"
    )
    if "+scratch" in base or "@refs/pr/" in model_name:  # anyone can put other weights in a pull request
        return (UNKNOWN,)
    name = re.sub(r"^hf(-hub)?:", "", base.partition("+")[0])
    architecture, _, tag = name.partition(":")
    if re.fullmatch(OPENAI_ARCHITECTURE_PATTERN, name.replace("/", "-")) and not base.startswith("hf"):
        tag = "openai"
    elif architecture == "local-dir" or Path(name.removeprefix("slip:")).exists():  # a directory can have any name
        return (UNKNOWN,)
    table, key = (
        (_COLLECTIONS_BY_TAG, tag.replace("-", "_"))
        if tag and architecture != "slip"
        else (_COLLECTIONS_BY_MODEL, name)
    )
    known_collections = next(
        (collections for pattern, collections in table.items() if re.fullmatch(pattern, key.lower())), ()
    )
    return (
        known_collections
        if known_collections and not checkpoint_separator
        else tuple(dict.fromkeys((*known_collections, UNKNOWN)))
    )
