"""The models of `manifest.json`: a dataset's metadata, column layout, splits and provenance."""

from enum import StrEnum
from typing import Literal

from pydantic import Field, model_validator

from datasets_build.utils.hashing import hash_json
from datasets_build.utils.record import Record

PublishScope = Literal["everything", "annotations", "ids"]  # how much of a dataset is published, from most to least


class TaskType(StrEnum):
    """The task that a dataset's rows define."""

    CHOOSE_IMAGE = "choose-image"
    CHOOSE_CAPTION = "choose-caption"
    MATCH = "match"
    RETRIEVE = "retrieve"
    CLASSIFY = "classify"  # a row is one image, with the name of its class as the caption

    @property
    def caption_columns(self) -> tuple[str, ...]:
        """The task's caption columns, without numbered candidates."""
        return _COLUMNS[self][0]

    @property
    def image_columns(self) -> tuple[str, ...]:
        """The task's image columns, without numbered candidates."""
        return _COLUMNS[self][1]


_COLUMNS = {
    TaskType.CHOOSE_IMAGE: (("sentence",), ("pos_image", "neg_image")),
    TaskType.CHOOSE_CAPTION: (("caption", "negative_caption"), ("image",)),
    TaskType.MATCH: (("caption_0", "caption_1"), ("image_0", "image_1")),
    TaskType.RETRIEVE: (("caption",), ("image",)),
    TaskType.CLASSIFY: (("label",), ("image",)),
}


class Balance(Record):
    """The `Row.extra` columns of the row weights: within each `stratum`, both values of `level` weigh the same."""

    stratum: str
    level: str
    weight: str | None = None  # of a positive number, which multiplies the row's weight before that balancing

    @property
    def columns(self) -> tuple[str, ...]:
        """The stratum column, the level column and any weight column."""
        return self.stratum, self.level, *filter(None, [self.weight])


class PairedDesign(Record):
    """A choose-caption dataset whose rows come in pairs, with the same two captions and opposite answers.

    Each name is that of a `Row.extra` column whose value is equal in both rows of a pair.
    """

    pair: str  # identifies the pair, which is the unit of intervals, of `--limit` and of the summed margin
    balance: Balance | None = None
    breakdowns: tuple[str, ...] = ()  # every result reports each value of these separately

    @property
    def label_columns(self) -> tuple[str, ...]:
        """The distinct columns of `balance` and `breakdowns`."""
        balance_columns = self.balance.columns if self.balance else ()
        return tuple(dict.fromkeys((*balance_columns, *self.breakdowns)))


class DatasetInfo(Record):
    """A dataset's metadata and scoring options."""

    name: str
    version: str  # of the full annotation table
    shape: TaskType
    description: str = ""
    licence: str = "unknown"
    citation: str = ""
    synthetic: bool = False
    subset: bool = False  # built from part of the upstream rows; never ranked with the complete dataset
    republish: PublishScope = "ids"  # the widest scope that may be uploaded
    show_on_site: bool = False  # whether a leaderboard site may copy the captions and images of a user's dataset
    classes: tuple[str, ...] = ()  # every class of a classification, whether or not a row has it
    templates: tuple[str, ...] = ()  # its prompts, each with {} for the name of the class
    sentence_accuracy: bool = False  # whether to report the fraction of correctly ranked candidates too
    macro_excludes: tuple[str, ...] = ()  # row types excluded from the macro average
    macro_min_rows: int = 0  # row types with fewer rows are excluded too
    design: PairedDesign | None = Field(default=None, exclude_if=lambda value: value is None)

    @model_validator(mode="after")
    def _check_design(self) -> DatasetInfo:
        """Reject a `design` on another task than choose-caption, or together with a filtered macro average."""
        if self.design and (self.shape is not TaskType.CHOOSE_CAPTION or self.macro_excludes or self.macro_min_rows):
            raise ValueError("design requires shape choose-caption, and neither macro_excludes nor macro_min_rows")
        return self

    def format_prompts(self, label: str) -> tuple[str, ...]:
        """Return each template with the class name `label` filled in."""
        return tuple(template.replace("{}", label) for template in self.templates or ("{}",))


class Layout(Record):
    """The maximum numbers of true and false candidates in a row, and whether any image has a box or a transform."""

    true: int = 1
    false: int = 1
    boxes: bool = False
    transforms: bool = Field(default=False, exclude_if=lambda value: not value)


class SourceFile(Record):
    """An upstream file."""

    name: str
    sha256: str
    url: str | None = None


class DroppedRow(Record):
    """An upstream row that is not in the dataset."""

    id: str
    reason: str


class SplitInfo(Record):
    """The row counts and hashes of one split."""

    rows: int
    full_rows: int | None = None
    fingerprint: str
    table_sha256: str | None = None  # of `metadata.parquet` as built; format 3 and later


class Manifest(Record):
    """The contents of `manifest.json`. Earlier formats lack some of the fields that have defaults."""

    format: Literal[1, 2, 3] = 3
    info: DatasetInfo
    layout: Layout = Layout()
    splits: dict[str, SplitInfo]
    sources: list[SourceFile] = []
    dropped: list[DroppedRow] = []
    pixel_digests: dict[str, str] = {}  # for generated image files: file hash → pixel hash

    @property
    def fingerprint(self) -> str:
        """The hash of all splits' fingerprints."""
        return hash_json({name: split.fingerprint for name, split in self.splits.items()})
