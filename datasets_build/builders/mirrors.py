"""Reads a copy of an upstream dataset on the Hugging Face Hub, the second source of files on Google Drive."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from datasets_build.builders.upstream import describe_source
from datasets_build.schema.manifest import SourceFile
from datasets_build.utils.atomic import write_atomically
from datasets_build.utils.errors import InvalidFileError
lazy from datasets_build.download.downloader import download_with_fallback
lazy from datasets_build.download.hub_files import download_hub_files

BATCH_SIZE = 64  # rows, each with an image

type Sourced[T] = tuple[T, list[SourceFile]]  # a value, and the provenance records of the files that it came from


class EmbeddedImage(BaseModel):
    """An image cell of the `datasets` library."""

    content: bytes = Field(alias="bytes")

    def save(self, output_dir: Path) -> Path:
        """Write the image into `output_dir` under its hash, unless it is there, and return its path."""
        path = output_dir / hashlib.sha256(self.content).hexdigest()
        if not path.is_file():
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(self.content)
        return path


@dataclass(frozen=True)
class Mirror:
    """The Parquet files that match `pattern` in the dataset repository `repo` at `revision`."""

    repo: str
    revision: str
    pattern: str = "data/*.parquet"

    def download_records[T: BaseModel](self, schema: type[T]) -> Sourced[Iterator[T]]:
        """Download the files, and return an iterator over their rows, each validated against `schema`."""
        path_by_url = download_hub_files(self.repo, self.revision, self.pattern)
        records = (record for path in path_by_url.values() for record in self._read_records(path, schema))
        return records, [describe_source(path, url) for url, path in path_by_url.items()]

    def use_as_fallback[T](self, download: Callable[[], T], download_mirrored: Callable[[], T]) -> T:
        """Return `download()` or, if that download fails, `download_mirrored()`, which reads this mirror."""
        return download_with_fallback(download, download_mirrored, f"the mirror {self.repo}")

    def _read_records[T: BaseModel](self, path: Path, schema: type[T]) -> Iterator[T]:
        """Yield the rows of the Parquet file at `path`, validated against `schema`."""
        try:
            with pq.ParquetFile(path) as file:
                for batch in file.iter_batches(BATCH_SIZE):
                    yield from map(schema.model_validate, batch.to_pylist())
        except ValidationError as error:
            detail = error.errors()[0]
            column = ".".join(map(str, detail["loc"])) or "a row"
            raise InvalidFileError(f"{self.repo}, {path.name}: cannot read {column} ({detail['msg']}).") from error
        except (pa.ArrowException, OSError) as error:
            raise InvalidFileError(f"{path} is not a readable Parquet file ({error}). Delete it.") from error
