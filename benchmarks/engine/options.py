"""The options of a run, which `evaluate` and `conceptbench run` share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.adapter import EvaluationProtocol
from benchmarks.execution.disk_cache import get_default_cache_directory
from benchmarks.execution.runtime import Precision
from datasets_build.resolve import load_split
from datasets_build.schema import Split

type Benchmark = str | Path | Split


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `evaluate`. Each has the meaning of the command's option of that name."""

    name: str | None = None
    split: str = "test"
    protocol: EvaluationProtocol = "score"
    columns: Mapping[str, str] | str | None = None
    templates: Sequence[str] | None = None
    limit: int | None = None
    seed: int = 0
    by: str | None = None
    rerank: int | None = None
    data: str | Path = "."
    cache: str | Path | bool = True
    device: str | None = None
    precision: Precision = "fp32"
    batch_size: int | None = None
    progress: bool = True
    trained_on: Sequence[str] = ()

    @property
    def cache_directory(self) -> Path | None:
        """The directory that `cache` selects, or `None` if the disk cache is off."""
        if self.cache is True:
            return get_default_cache_directory()
        return Path(self.cache) if self.cache else None

    def load_split(self, benchmark: Benchmark) -> Split:
        """Load the selected split of `benchmark`, and build the dataset first if necessary."""
        if isinstance(benchmark, Split):
            return benchmark
        return load_split(benchmark, self.split, self.data, self.columns, self.templates)
