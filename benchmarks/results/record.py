"""The contents of a result's JSON file, and the properties that follow from them."""

from typing import Any, Literal

from pydantic import computed_field, model_validator

from benchmarks.estimates import Summary
from benchmarks.results.contamination import Contamination, ContaminationLevel, assess_contamination, is_other_split
from benchmarks.results.schema import AdapterRecord, BenchmarkRecord, RunRecord


class ResultRecord(Summary):
    """The metrics of one adapter on one benchmark, and their provenance. `Result` adds the predictions."""

    format: Literal[1, 2, 3] = 3
    benchmark: BenchmarkRecord
    adapter: AdapterRecord
    counts: dict[str, int] = {}  # of distinct inputs, and of those that the adapter flagged
    run: RunRecord
    evidence_sha256: str | None = None  # of the Parquet file, set by `Result.save`

    @model_validator(mode="before")
    @classmethod
    def _drop_stored_contamination(cls, fields: Any) -> Any:
        """Remove `contamination` from `fields`. It is stored for readers, but always derived from the declarations."""
        return {key: fields[key] for key in fields if key != "contamination"} if isinstance(fields, dict) else fields

    @computed_field  # type: ignore[prop-decorator]
    @property
    def contamination(self) -> Contamination:
        """The training-data level of this result, with its reason."""
        return assess_contamination(self.adapter, self.benchmark)

    @property
    def label(self) -> str:
        """The model's name in tables: the name that the user gave, or else the adapter and its backbone."""
        return " ".join(filter(None, [self.adapter.name, None if self.adapter.named else self.adapter.backbone]))

    @property
    def trained_on_train_split(self) -> bool:
        """Whether the model was trained on this benchmark's train or validation split, at any training-data level."""
        return any(is_other_split(declaration, self.benchmark) for declaration in self.adapter.declarations)

    @property
    def leak(self) -> str | None:
        """The reason why the training data may include the test images, or `None`."""
        contamination = self.contamination
        has_overlap = contamination.level in (ContaminationLevel.IMAGE_OVERLAP, ContaminationLevel.CONTAMINATED)
        return contamination.reason if has_overlap else None
