"""Reads WebDataset shards: tar files in which the members `KEY.EXTENSION` are the cells of the sample `KEY`."""

import re
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from datasets_build.schema import SPLIT_NAMES
from datasets_build.tables.cells import convert_value
from datasets_build.tables.readers import Sheet, create_sheet
from datasets_build.utils.errors import CorruptFileError, InvalidFileError, NotFoundError
from datasets_build.utils.text import decode_text, read_text

MEMBER_NAME = re.compile(r"(?P<key>(?:.*/)?[^./]+)\.(?P<extension>[^/]+)")
TEXT_EXTENSIONS = ("txt", "text", "cls", "json")


def find_shards(source: Path) -> dict[str, list[Path]]:
    """Return the shards by split, of a tar file, of `source/SPLIT/*.tar` or of `source/*.tar`."""
    if not source.is_dir():
        return {"test": [source]} if source.suffix.lower() == ".tar" and source.is_file() else {}
    shards: dict[str, list[Path]] = {}
    for path in sorted([*source.glob("[!.]*.tar"), *source.glob("[!.]*/[!.]*.tar")]):
        directory_name = "test" if path.parent == source else path.parent.name
        shards.setdefault(SPLIT_NAMES.get(directory_name.lower(), directory_name), []).append(path)
    # A tar file beside directories of images is an archive of something else.
    return shards if all(any(directory.glob("*.tar")) for directory in source.glob("[!.]*/")) else {}


def read_shards(source: Path, shards: Sequence[Path]) -> Sheet:
    """Read the `shards` of one split of `source`, with any `nshards.txt` and `classnames.txt` of clip_benchmark."""
    count_file = shards[0].with_name("nshards.txt")
    if source.is_dir() and count_file.is_file() and (expected := read_text(count_file).strip()) != str(len(shards)):
        raise NotFoundError(f"{count_file} lists {expected} shards, but {len(shards)} are present. Add the others.")
    samples = (sample for shard in shards for sample in _read_samples(shard))
    sheet = create_sheet(str(source), dict(enumerate(samples, 1)), "sample")
    if "cls" in sheet.columns and (source / "classnames.txt").is_file():
        sheet.class_names["cls"] = read_text(source / "classnames.txt").rstrip().splitlines()
    return sheet


def _read_samples(shard: Path) -> Iterator[dict[str, object]]:
    """Yield the cells of each sample in the tar file `shard`, by extension."""
    samples: dict[str, dict[str, object]] = {}
    try:
        with tarfile.open(shard) as archive:
            for member in archive:
                match = MEMBER_NAME.fullmatch(member.name)
                if not match or not member.isfile() or not (file := archive.extractfile(member)):
                    continue
                sample = samples.setdefault(match["key"], {"__key__": match["key"]})
                extension = match["extension"].lower()
                if extension in sample:
                    raise InvalidFileError(f"{shard} has two members named {member.name}. Give each sample a key.")
                is_text = extension.rpartition(".")[2] in TEXT_EXTENSIONS
                content = file.read()
                sample[extension] = (
                    decode_text(content, f"{shard}/{member.name}") if is_text else convert_value(content)
                )
            archive.fileobj.seek(archive.offset)  # `tarfile` takes a truncated or invalid header for the end
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("no end-of-archive marker")
    except (tarfile.TarError, EOFError) as error:
        reason = str(error).splitlines()[0]
        raise CorruptFileError(f"{shard} is not a complete tar file ({reason}). Copy it again.") from error
    yield from samples.values()
