import io
import tarfile

import pytest
lazy import datasets

from datasets_build.resolve import load_split
from datasets_build.tables.column_validation import UnassignedColumnError
from datasets_build.utils.errors import (
    CorruptFileError,
    InvalidFileError,
    NotFoundError,
)
from tests.loopback import make_jpeg


def write_shard(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for key, cells in samples.items():
            for extension, content in {"jpg": make_jpeg(key), **cells}.items():
                member = tarfile.TarInfo(f"s{key}.{extension}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return path


def get_texts(split):
    return [caption.text for row in split.rows for caption in row.captions]


def test_each_line_is_a_caption_in_a_shard_and_in_its_conversion_by_datasets(tmp_path):
    shard = write_shard(tmp_path / "wds/test/0.tar", {0: {"txt": b"a\nb\n"}, 1: {"txt": b"c\r\nd\r\ne"}})
    converted = datasets.load_dataset("webdataset", data_files=str(shard), split="train", cache_dir=tmp_path / "hf")
    converted.to_parquet(tmp_path / "t.parquet")
    splits = [load_split(source) for source in (tmp_path / "wds", shard, tmp_path / "t.parquet")]
    assert [get_texts(split) for split in splits] == [list("abcde")] * 3
    assert len({split.fingerprint for split in splits}) == 1


def test_class_indices_are_named_by_classnames_txt(tmp_path):
    write_shard(tmp_path / "val/0.tar", {0: {"cls": b"1"}})
    write_shard(tmp_path / "val/1.tar", {1: {"cls": b"0"}})
    (tmp_path / "classnames.txt").write_text("dog\ncat\neel\n")
    split = load_split(tmp_path, "validation")
    assert (get_texts(split), split.info.classes) == (["cat", "dog"], ("cat", "dog", "eel"))


def test_fields_of_a_json_member_are_mapped_or_rejected(tmp_path):
    shard = write_shard(tmp_path / "0.tar", {0: {"txt": b"a dog", "json": b'{"foil": "a cat"}'}})
    with pytest.raises(UnassignedColumnError, match=r"negative_caption=json\.foil"):
        load_split(shard)
    assert get_texts(load_split(shard, columns="negative_caption=json.foil")) == ["a dog", "a cat"]


def test_a_missing_caption_sample_or_shard_is_rejected(tmp_path):
    shard = write_shard(tmp_path / "test/0.tar", {0: {"txt": b"a"}, 1: {}})
    with pytest.raises(InvalidFileError, match="sample 2: caption"):
        load_split(tmp_path)
    with tarfile.open(shard) as archive:
        offset = archive.getmember("s1.jpg").offset
    for size in offset + 600, offset, 0:
        shard.write_bytes(shard.read_bytes()[:size])
        with pytest.raises(CorruptFileError, match=r"0\.tar"):
            load_split(tmp_path)
    shard.with_name("nshards.txt").write_text("2\n")
    with pytest.raises(NotFoundError, match=r"nshards\.txt"):
        load_split(tmp_path)
