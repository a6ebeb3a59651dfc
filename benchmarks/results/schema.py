"""The records in a result's JSON file that identify the benchmark, the adapter and the run."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from pydantic import Field, JsonValue

from benchmarks.adapter import EvaluationProtocol, Training
from benchmarks.results.declarations import NO_TRAINING, UNKNOWN, Declaration, merge_declarations
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.record import Record


class BenchmarkRecord(Record):
    """The rows that were scored."""

    name: str
    version: str
    split: str
    fingerprint: str  # of the split, before any `limit`
    shape: TaskType
    # `run.protocol`, as part of the task's identity. The default is not stored.
    protocol: EvaluationProtocol = Field(default="score", exclude_if=lambda value: value == "score")
    synthetic: bool = False
    subset: bool = False
    coverage: float | None = None  # the scored rows as a fraction of the full split
    limit: int | None = None
    seed: int | None = None
    by: str | None = None
    columns: dict[str, str] = {}  # the mapping that --columns gave
    templates: tuple[str, ...] = ()  # the prompt templates of a classification
    collections: tuple[str, ...] = ()  # the image collections that a user's paths or URLs belong to
    gallery: dict[str, int] = {}  # the candidate count of each recall direction


class AdapterRecord(Record):
    """The model that was scored."""

    name: str
    named: bool = False  # whether the user gave the name, in which case the label omits the backbone
    backbone: str | None = None
    weights: str | None = None
    file_hashes: dict[str, str] = {}  # of the files that the settings of a user's adapter name, by setting
    config: dict[str, JsonValue] = {}  # every setting, including defaults
    training: Training | None = None
    code: str | None = None  # a hash of the source of an adapter that is not built in
    activation: str | None = None
    trained_on: tuple[str, ...] = ()  # the values that the adapter and the user declared
    declarations: tuple[Declaration, ...] = Field((UNKNOWN,), min_length=1)  # those, parsed, and the engine's fit
    pictures_seen: int = 0  # how many of the benchmark's images the model was trained, fitted or tuned on

    @property
    def shared_image_count(self) -> int:
        """The number of benchmark images in the training data. Format 1 stored it only in `training`."""
        return max(self.pictures_seen, self.training.pictures_seen if self.training else 0)

    def get_identity(self) -> dict[str, Any]:
        """Return the fields that are equal for one model on every benchmark."""
        excluded: dict[str, Any] = {"declarations": True, "pictures_seen": True, "training": {"pictures_seen"}}
        return self.model_dump(mode="json", exclude=excluded)

    def with_user_declarations(self, values: Sequence[str], declarations: Sequence[Declaration]) -> AdapterRecord:
        """Return a copy with a user's `trained_on` `values` added, along with `declarations`, their parsed form."""
        merged = merge_declarations(self.declarations, declarations)
        omitted = {str(NO_TRAINING)} if UNKNOWN in merged else {str(NO_TRAINING), str(UNKNOWN)}
        trained_on = dict.fromkeys(value for value in (*self.trained_on, *values) if value not in omitted)
        return self.model_copy(update={"trained_on": tuple(trained_on), "declarations": merged})


class RunRecord(Record):
    """The command, environment and cost of a run."""

    command: list[str] = []  # the arguments of `conceptbench run` that repeat it
    protocol: EvaluationProtocol = "score"
    precision: str | None  # `None` if the adapter chose the precision
    device: str | None  # `None` if every output was cached, or the adapter chose the device
    processes: int = 1
    hardware: str
    libraries: dict[str, str]
    finished: datetime
    seconds: float
    cpu_seconds: float  # the cost of computing the scores, in this run or when they were cached
    device_seconds: float | None = None  # likewise, the time on an accelerator; `None` if none was used or timed
    rerank: int | None = None
    computed: dict[str, int] = {}  # counts of the distinct inputs that were not cached
    tokens: dict[str, int] = {}  # a server's prompt and completion tokens for all answers, cached or not
    id: str | None = None  # equal for the results of one adapter object
    revisions: dict[str, str] = {}  # the commit of each Hub repository that a model was loaded from
    checkpoint_file: str | None = None  # the checkpoint that the run fitted, beside the result

    @property
    def compute_seconds(self) -> float:
        """The sum of the CPU time and the accelerator time."""
        return self.cpu_seconds + (self.device_seconds or 0.0)
