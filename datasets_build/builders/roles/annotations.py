"""Reads role annotations from JSON Lines: one photograph per line, with a verb, an agent and a patient."""

import re
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from datasets_build.builders.roles.words import lemmatize_verb
from datasets_build.schema import SPLIT_NAMES, SPLITS
from datasets_build.tables.cells import normalize_text
from datasets_build.utils.errors import InvalidFileError, LimitExceededError, NotFoundError, format_error_list
lazy from datasets_build.tables.readers import split_json_rows

MAX_FILE_BYTES = 32 * 2**20  # about 150,000 annotations
MAX_PHRASE_LENGTH = 100


class RelativeBox(NamedTuple):
    """A box in fractions of the width and height of an image, after EXIF rotation."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def centre_x(self) -> float:
        return (self.left + self.right) / 2

    @property
    def area(self) -> float:
        """The fraction of the image that the box covers, rounded so that congruent boxes compare equal."""
        return round(self.width * (self.bottom - self.top), 12)

    def compute_overlap(self, other: RelativeBox) -> float:
        """Return the area of the intersection with `other`."""
        width = min(self.right, other.right) - max(self.left, other.left)
        height = min(self.bottom, other.bottom) - max(self.top, other.top)
        return max(width, 0) * max(height, 0)

    def mirror(self) -> RelativeBox:
        """Return the same region in the mirror image."""
        return RelativeBox(round(1 - self.right, 12), self.top, round(1 - self.left, 12), self.bottom)


def _validate_box(box: RelativeBox) -> RelativeBox:
    """Return `box` if it is inside the image and not empty."""
    if not (0 <= box.left < box.right <= 1 and 0 <= box.top < box.bottom <= 1):
        raise ValueError(
            f"is {list(box)}; expected [left, top, right, bottom] in fractions of the image, from 0 to 1, "
            "with left < right and top < bottom"
        )
    return box


def _normalize_phrase(text: str) -> str:
    """Return `text` in lower case, with single spaces and without a leading article."""
    phrase = re.sub(r"^(an?|the) ", "", " ".join(normalize_text(text).lower().replace("_", " ").split()))
    if not re.fullmatch(r"[^\W\d][\w '’-]*", phrase):
        raise ValueError(f"is {text!r}; expected one or more words, without punctuation")
    return phrase


def _parse_split(value: object) -> str:
    """Return the canonical name of the split `value`."""
    if not (name := SPLIT_NAMES.get(str(value).strip().lower())):
        raise ValueError(f"is {value!r}; expected one of {', '.join(SPLITS)}")
    return name


_Phrase = Annotated[str, Field(max_length=MAX_PHRASE_LENGTH), AfterValidator(_normalize_phrase)]


class Participant(BaseModel):
    """The agent or the patient of an action."""

    noun: _Phrase
    box: Annotated[RelativeBox, AfterValidator(_validate_box)]


class Annotation(BaseModel):
    """One directed action. Unknown fields are ignored."""

    model_config = ConfigDict(str_strip_whitespace=True)

    split: Annotated[str, BeforeValidator(_parse_split)] = "test"
    verb: Annotated[_Phrase, AfterValidator(lemmatize_verb)]
    agent: Participant
    patient: Participant
    category: _Phrase | None = None  # replaces the result of `find_category` in the captions


class UserAnnotation(Annotation):
    """An action in the photograph at the path `image`."""

    image: Annotated[str, Field(min_length=1)]


class CollectionAnnotation(Annotation):
    """An action in a photograph of a public collection, whose file has the hash `sha256`."""

    collection: Literal["visual-genome", "coco-val2017", "coco-train2017", "flickr8k"]
    image_id: Annotated[str, Field(pattern=r"^\w+$")]
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    support: int | None = None  # the index of the collection's caption that supports the label

    @property
    def file_name(self) -> str:
        return f"{self.image_id}.jpg"

    @property
    def identifier(self) -> str:
        """The photograph as `COLLECTION:ID`, the form in which a model declares the images that it has seen."""
        is_coco = self.collection.startswith("coco-")
        return f"coco:{int(self.image_id)}" if is_coco else f"{self.collection}:{self.image_id}"


def read_annotations[T: Annotation](path: Path, schema: type[T]) -> dict[str, T]:
    """Return the annotations in the file at `path` by location, such as "line 3". Report all errors in one."""
    if not path.is_file():
        raise NotFoundError(f"{path} is not a file; expected JSON Lines with one annotation per line.")
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise LimitExceededError(f"{path} has {size:,} bytes; the limit is {MAX_FILE_BYTES // 2**20} MB. Split it.")
    unit, values = split_json_rows(path)
    annotations = {}
    errors = []
    for number, value in values.items():
        location = f"{unit} {number}"
        if not isinstance(value, dict):
            errors.append(f"{location}: not a JSON object" + (f" ({value})" if isinstance(value, ValueError) else ""))
            continue
        try:
            annotations[location] = schema.model_validate(value)
        except ValidationError as error:
            errors.append(f"{location}: {_format_validation_error(error)}")
    if errors:
        raise InvalidFileError(format_error_list(f"{path} must have one annotation per line. Fix these:", errors))
    if not annotations:
        raise InvalidFileError(f"{path} is empty; expected one annotation per line.")
    return annotations


def _format_validation_error(error: ValidationError) -> str:
    """Return the field and the message of each failure in `error`."""
    return "; ".join(
        f"{'.'.join(map(str, detail['loc']))}: {detail['msg'].removeprefix('Value error, ')}"
        for detail in error.errors()
    )
