"""The public `Result` class, and its files: `<name>.json` beside `<name>.parquet`."""

import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import PrivateAttr, ValidationError
lazy from pandas import DataFrame

from benchmarks.predictions import Predictions
from benchmarks.results.declarations import parse_stored_declarations, to_string_tuple
from benchmarks.results.formatting import render_result_html, render_result_text
from benchmarks.results.migration import migrate_record
from benchmarks.results.predictions_file import ColumnCache, read_predictions, write_predictions
from benchmarks.results.record import ResultRecord
from benchmarks.summary import get_headline_metrics
from datasets_build.schema import Split
from datasets_build.utils.atomic import write_atomically
from datasets_build.utils.errors import InvalidFileError, NotFoundError
from datasets_build.utils.hashing import hash_file, hash_json
from datasets_build.utils.log import logger
lazy from benchmarks.results.dataframe import build_dataframe

NAME_HASH_LENGTH = 10


class Result(ResultRecord):
    """The metrics of one adapter on one benchmark, with their provenance and the predictions behind them."""

    _evidence: Predictions = PrivateAttr()
    _checkpoint: bytes | None = PrivateAttr(None)

    @property
    def evidence(self) -> Predictions:
        """The per-row scores and per-query ranks from which every metric can be recomputed."""
        return self._evidence

    def with_evidence(self, evidence: Predictions) -> Result:
        """Attach the predictions `evidence` to this result, and return it."""
        self._evidence = evidence
        return self

    def with_checkpoint(self, content: bytes | None) -> Result:
        """Attach the `content` of the checkpoint that the run fitted, for `save` to write, and return this result."""
        self._checkpoint = content
        return self

    def with_trained_on(self, values: Sequence[str]) -> Result:
        """Return a copy with a user's stored `trained_on` `values` added. An invalid value counts as `unknown`."""
        declarations = parse_stored_declarations(values, self.benchmark.name)
        adapter = self.adapter.with_user_declarations(to_string_tuple(values), declarations)
        return self.model_copy(update={"adapter": adapter})

    def flat(self) -> dict[str, float]:
        """Return every metric as a float for an experiment logger, under keys such as `vg-concept/verb/accuracy`."""
        benchmark = self.benchmark
        root = benchmark.name if benchmark.split == "test" else f"{benchmark.name}:{benchmark.split}"
        metrics_by_prefix = {root: self.metrics, f"{root}/mean_over_types": self.mean_over_types}
        if self.filtered_mean:
            metrics_by_prefix[f"{root}/filtered_mean"] = self.filtered_mean.metrics
        metrics_by_prefix |= {f"{root}/{name}": group.metrics for name, group in self.by_type.items()}
        metrics_by_prefix |= {f"{root}/{benchmark.by}={label}": group.metrics for label, group in self.by.items()}
        metrics_by_prefix |= {
            f"{root}/{column}={label}": group.metrics for column, label, group in self.list_breakdowns()
        }
        return {
            f"{prefix}/{name}": estimate.value
            for prefix, metrics in metrics_by_prefix.items()
            for name, estimate in metrics.items()
        }

    def to_pandas(
        self, benchmark: str | Path | Split | None = None, *, data: str | Path = ".", with_images: bool = False
    ) -> DataFrame:
        """Return a DataFrame with each row's id, type, sentences, image paths, scores and whether it is `correct`.

        Result files hold no sentences. A loaded result reads them from `benchmark`, or from its dataset in `data`.
        `with_images` adds the column `images`, whose items' `open()` returns the image as the model received it.
        """
        return build_dataframe(self, self.evidence, benchmark, Path(data), with_images)

    def __repr__(self) -> str:
        """Return one line with the headline metrics, the row count and the training-data level."""
        names = [name for name in get_headline_metrics(self.benchmark.shape) if name in self.metrics]
        details = [f"{name} {self.metrics[name].value:.2%}" for name in names]
        details += [f"{self.n:,} rows", f"training data: {self.contamination.level}"]
        return f"<Result of {self.label} on {self.benchmark.name}: {', '.join(details)}>"

    def __str__(self) -> str:
        """Return the result's tables as plain text."""
        return render_result_text(self)

    def _repr_html_(self) -> str:
        """Return the result's tables as HTML, for Jupyter."""
        return render_result_html(self)

    def save(self, folder: str | Path) -> Path:
        """Write the result's files to the directory `folder`, and return the path of the JSON file."""
        path = Path(folder).expanduser() / self._make_file_name()
        run = self.run
        if self._checkpoint is not None:
            checkpoint_path = path.with_suffix(".safetensors")
            run = run.model_copy(update={"checkpoint_file": checkpoint_path.name})
            with write_atomically(checkpoint_path) as temporary_path:
                temporary_path.write_bytes(self._checkpoint)
            logger.info(f"Saved the fitted checkpoint: {checkpoint_path}")
        with write_atomically(path) as json_path, write_atomically(path.with_suffix(".parquet")) as parquet_path:
            write_predictions(self.evidence, parquet_path)
            stored = self.model_copy(update={"run": run, "evidence_sha256": hash_file(parquet_path)})
            json_path.write_text(stored.model_dump_json(indent=1) + "\n", encoding="utf-8")
        return path

    def _make_file_name(self) -> str:
        """Return the JSON file's name: a slug and a hash, which is equal only for repeats of the same run."""
        identity = self.model_dump(mode="json", include={"benchmark", "adapter"})
        run_hash = hash_json(identity, self.run.precision, self.evidence.compute_digest())
        slug = re.sub(r"[^A-Za-z0-9]+", "-", f"{self.benchmark.name} {self.label}")[:100].strip("-")
        return f"{slug}-{run_hash[:NAME_HASH_LENGTH]}.json"

    @classmethod
    def load(cls, path: str | Path, *, cache: ColumnCache | None = None) -> Result:
        """Read the result in the JSON file `path` and the Parquet file beside it, sharing columns through `cache`."""
        path = Path(path).expanduser()
        try:
            result = cls.model_validate_json(path.read_bytes())
        except OSError as error:
            raise NotFoundError(f"{path}: {error.strerror}. Give a result's .json file.") from error
        except ValidationError as error:
            first_error = error.errors()[0]
            field_path = ".".join(map(str, first_error["loc"]))
            raise InvalidFileError(
                f"{path} is not a result that this release reads: {field_path} {first_error['msg']}"
            ) from error
        evidence = read_predictions(path.with_suffix(".parquet"), result.benchmark.shape, result.evidence_sha256, cache)
        if result.format < 3:
            result = migrate_record(result, evidence, path)
        return result.with_evidence(evidence)


def find_result_files(*paths: str | Path) -> list[Path]:
    """Return the JSON path of each result in `paths`, which are result files or directories to search recursively.

    A result that lacks one of its two files is included, so that loading it reports the missing file.
    """
    json_paths = []
    for path in map(Path, paths):
        if path.is_dir():
            hash_named = path.rglob(f"*-{'[0-9a-f]' * NAME_HASH_LENGTH}.*")
            saved = {file.with_suffix(".json") for file in hash_named if file.suffix in (".json", ".parquet")}
            paired = {file for file in path.rglob("*.json") if file.with_suffix(".parquet").exists()}
            json_paths += sorted(saved | paired)
        else:
            json_paths.append(path.with_suffix(".json") if path.suffix == ".parquet" else path)
    return json_paths
