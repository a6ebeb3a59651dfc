"""Creates the directory of a new entry."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tomlkit
from pydantic import ValidationError

from benchmarks.registry import BUILT_IN, CONTROLS, get_adapter_parameters
from datasets_build.utils.errors import InvalidArgumentError, OutputExistsError
from submissions._tools.entry import METADATA_FILE, Submission
from submissions._tools.rules import check_metadata, check_name, get_settings

FIELD_COMMENTS = {
    "github": "the accounts that may change this entry later",
    "url": "a paper or a repository",
    "adapter": "adapter.py:CLASS, or a built-in name",
    "protocol": 'or "multiple-choice", for an adapter with choose_captions',
    "requirements": 'in addition to ConceptBench\'s, such as "einops==0.8.1"',
    "weights": "their hash: `run` fills it in",
    "training_data": "free text; if empty, the site shows what trained_on and the adapter declare",
    "trained_on": 'such as "laion", "coco", "bla-roles/train" or "custom:NAME"; "none" without weights',
    "api_keys": "names of environment variables, never their values",
    "control": "true if it is blind to the image or the caption",
}


def create_entry(name: str, root: Path, adapter: str | None, overrides: Mapping[str, Any]) -> Path:
    """Create the entry `name` in `root` atomically, and return its directory.

    `adapter` is a built-in name, or `None` to copy the template. `overrides` has fields of `Submission`; the empty ones
    get defaults.
    """
    check_name(name)
    directory = root / name
    if directory.exists():
        raise OutputExistsError(f"{directory} exists already. Choose another name, or edit that entry.")
    if adapter and adapter not in BUILT_IN:
        raise InvalidArgumentError(f"--adapter takes one of: {', '.join(BUILT_IN)}. Omit it to write a custom adapter.")
    fields = {"title": name, "authors": ["ConceptBench" if adapter else "Anonymous"], "weights": ""}
    fields |= {key: value for key, value in overrides.items() if value}
    try:
        submission = Submission.model_validate(
            fields | {"adapter": adapter or "adapter.py:Adapter", "control": adapter in CONTROLS}
        )
    except ValidationError as error:
        raise InvalidArgumentError(f"{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}.") from error
    check_metadata(submission)
    parameters = get_adapter_parameters(adapter) if adapter else {}
    if unknown := [key for key in get_settings(submission) if key not in parameters]:
        available = ", ".join(parameters) or "none"
        raise InvalidArgumentError(f"{adapter or 'A new adapter'} has no setting {unknown[0]!r}. It has: {available}.")
    root.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=root) as staging_root:  # two levels down, where it is not read as an entry
        staged = Path(staging_root, name)
        staged.mkdir()
        (staged / METADATA_FILE).write_text(_format_toml(submission), encoding="utf-8")
        if not adapter:
            shutil.copyfile(Path(__file__).with_name("template.py"), staged / "adapter.py")
        staged.rename(directory)
    return directory


def _format_toml(submission: Submission) -> str:
    """Return `submission` as TOML, with `FIELD_COMMENTS` beside its fields."""
    document = tomlkit.document()
    for key, value in submission.model_dump(exclude={"settings"}, exclude_none=True).items():
        document[key] = tomlkit.item(value).comment(FIELD_COMMENTS[key]) if key in FIELD_COMMENTS else value
    document["settings"] = tomlkit.item(submission.settings).comment("arguments of the adapter's constructor")
    return tomlkit.dumps(document)
