import pytest

from baselines.backbones.provenance import _COLLECTIONS_BY_MODEL, _COLLECTIONS_BY_TAG, UNKNOWN, get_training_collections
from benchmarks.results.declarations import parse_declarations


@pytest.mark.parametrize(
    ("name", "collections"),
    [
        ("ViT-B-16", ("openai-web",)),
        ("ViT-B/32", ("openai-web",)),
        ("hf-hub:timm/vit_base_patch32_clip_224.openai", ("openai-web",)),
        ("hf:google/siglip2-base-patch16-224", ("webli",)),
        ("slip:base_25ep", ("yfcc",)),
        ("ViT-B-32:laion2b-s34b-b79k", ("laion",)),
        ("ViT-L-14:datacomp_xl_s13b_b90k", ("commonpool",)),
        ("coca_ViT-B-32:mscoco_finetuned_laion2b_s13b_b90k", ("laion", "coco")),
        ("hf-hub:laion/mscoco_finetuned_CoCa-ViT-L-14-laion2B-s13B-b90k", ("laion", "coco")),
        ("ViT-B-32:openai+gelu@runs/epoch_1.pt", ("openai-web", UNKNOWN)),
        ("hf:google/siglip-base-patch16-224@main", ("webli",)),
        ("google/siglip-base-patch16-224@main", ("webli",)),
        ("hf:google/siglip-base-patch16-224@refs/pr/3", (UNKNOWN,)),
        (f"ViT-B-32:laion2b_s34b_b79k@{'a' * 40}", ("laion",)),
        (f"ViT-B-32:laion2b_s34b_b79k@{'a' * 40}@mine.pt", ("laion", UNKNOWN)),
        ("ViT-B/32@mine.pt", ("openai-web", UNKNOWN)),
        ("ViT-B-32+scratch@mine.pt", (UNKNOWN,)),
        ("hf:someone/siglip-tuned", (UNKNOWN,)),
        ("local-dir:openai", (UNKNOWN,)),
        ("slip:mine.pt", (UNKNOWN,)),
        ("ViT-S-32@mine.pt", (UNKNOWN,)),
    ],
)
def test_a_name_gives_its_training_sets_or_unknown(name, collections):
    assert get_training_collections(name) == collections


@pytest.mark.parametrize(
    "name",
    [
        "google/owlvit-base-patch32",
        "CIDAS/clipseg-rd64-refined",
        "hf:HuggingFaceTB/SmolVLM-256M-Instruct",
        "Salesforce/blip-itm-base-coco",
        "hf:HuggingFaceM4/idefics2-8b",
        "hf:HuggingFaceM4/Idefics3-8B-Llama3",
        "hf:HuggingFaceTB/SmolVLM2-500M-Video-Instruct",
        "hf:OpenGVLab/InternVL3-1B-hf",
        "hf:facebook/flava-full",
    ],
)
def test_models_trained_on_annotated_images_name_visual_genome(name):
    assert "visual-genome" in get_training_collections(name)


def test_a_directory_named_like_a_known_model_is_unknown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "google/siglip-base-patch16-224").mkdir(parents=True)
    assert get_training_collections("hf:google/siglip-base-patch16-224") == (UNKNOWN,)


def test_every_listed_source_is_a_valid_declaration():
    for sources in (*_COLLECTIONS_BY_MODEL.values(), *_COLLECTIONS_BY_TAG.values()):
        assert tuple(map(str, parse_declarations(sources))) == sources
