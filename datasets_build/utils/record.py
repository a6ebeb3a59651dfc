"""The base class of stored records."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Base class of the models that are stored in files: immutable, and unknown fields are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
