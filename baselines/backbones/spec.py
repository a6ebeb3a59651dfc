"""Parses a backbone spec: the value of `--backbone`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from baselines.backbones.revisions import COMMIT_PATTERN
from datasets_build.utils.errors import InvalidArgumentError

OPENAI_ARCHITECTURE_PATTERN = r"(RN50(x4|x16|x64)?|RN101|ViT-B-32|ViT-B-16|ViT-L-14(-336)?)(-quickgelu)?"
SPEC_USAGE = (
    "Give one of OpenAI's, such as ViT-B-32; or ARCH:TAG, ARCH:TAG@FILE, ARCH@FILE, hf-hub:REPO, local-dir:DIR, "
    "hf:REPO[@REVISION], hf:DIR or slip:NAME_OR_FILE."
)

type Scheme = Literal["", "hf", "hf-hub", "local-dir", "slip"]
_SCHEMES: tuple[Scheme, ...] = ("hf", "hf-hub", "local-dir", "slip")
_OPTION_PATTERN = r"\+(quickgelu|gelu|scratch|\d+px|\d+tokens)"


@dataclass(frozen=True)
class BackboneSpec:
    """The parts of a `--backbone` value."""

    scheme: Scheme  # empty for an architecture of open_clip's
    base: str  # what follows the scheme; or ARCH:TAG; or ARCH
    checkpoint: str = ""  # a file that replaces the base's weights
    quick_gelu: bool | None = None
    image_size: int | None = None
    context_length: int | None = None
    from_scratch: bool = False  # the checkpoint has open_clip's default preprocessing, not that of a tag
    commit: str = ""  # of the Hub repository of ARCH:TAG or hf-hub:REPO


def parse_spec(spec: str) -> BackboneSpec:
    """Parse the `--backbone` value `spec`. Raise `InvalidArgumentError` if it has none of the forms in `SPEC_USAGE`."""
    prefix, _, remainder = spec.partition(":")
    scheme: Scheme = next((scheme for scheme in _SCHEMES if scheme == prefix and remainder), "")
    if scheme in ("hf", "slip") or (scheme == "local-dir" and Path(remainder).expanduser().is_dir()):
        return BackboneSpec(scheme, remainder)
    name, commit = _split_commit(remainder if scheme else spec)
    base, _, checkpoint = name.partition("@")
    options = re.findall(_OPTION_PATTERN, base)
    base = re.sub(_OPTION_PATTERN, "", base)
    if not scheme:
        if not checkpoint and Path(spec).expanduser().exists() and not re.fullmatch(OPENAI_ARCHITECTURE_PATTERN, spec):
            raise _create_bare_path_error(spec)
        base = base.replace("/", "-")  # OpenAI writes ViT-B/32
        if re.fullmatch(OPENAI_ARCHITECTURE_PATTERN, base) and "scratch" not in options:
            base += ":openai"
        if not re.fullmatch(r"[\w.-]+(:[\w.-]+)?", base):
            raise InvalidArgumentError(f"There is no backbone {spec!r}. {SPEC_USAGE}")
    activations = {option == "quickgelu" for option in options if option.endswith("gelu")}
    if len(activations) > 1 or (options and not checkpoint):
        raise InvalidArgumentError(
            f"{spec}: options such as +gelu describe a checkpoint, as in ARCH:TAG+gelu@FILE, once."
        )
    if "scratch" in options and (scheme or ":" in name.partition("@")[0]):
        raise InvalidArgumentError(f"{spec}: +scratch takes an architecture without a tag, as in ARCH+scratch@FILE.")
    if commit and (scheme == "local-dir" or not (scheme or ":" in base)):
        raise InvalidArgumentError(f"{spec}: only ARCH:TAG, hf-hub:REPO and hf:REPO have revisions. Remove @{commit}.")
    return BackboneSpec(
        scheme,
        base,
        checkpoint,
        quick_gelu=next(iter(activations), None),
        image_size=_get_size_option(options, "px"),
        context_length=_get_size_option(options, "tokens"),
        from_scratch="scratch" in options,
        commit=commit,
    )


def remove_revision(spec: str) -> str:
    """Return the `--backbone` value `spec` without its Hub revision."""
    if spec.startswith("hf:") and not Path(spec.removeprefix("hf:")).expanduser().is_dir():
        return spec.partition("@")[0]
    return _split_commit(spec)[0]


def _split_commit(name: str) -> tuple[str, str]:
    """Split BASE[@COMMIT][+OPTION...][@FILE] into the name without the commit, and the commit."""
    match = re.fullmatch(rf"([^@]+)@({COMMIT_PATTERN})([+@].*)?", name)
    return (match[1] + (match[3] or ""), match[2]) if match else (name, "")


def _get_size_option(options: list[str], unit: str) -> int | None:
    """Return the number of the option that ends in `unit`, such as 336 for `336px`, or `None` if there is none."""
    return next((int(option.removesuffix(unit)) for option in options if option.endswith(unit)), None)


def _create_bare_path_error(spec: str) -> InvalidArgumentError:
    """Return the error for a `spec` that is a path without a scheme or a base."""
    if Path(spec).expanduser().is_dir():
        return InvalidArgumentError(f"{spec} is a directory. Give hf:{spec}.")
    return InvalidArgumentError(
        f"{spec} does not say which activation and preprocessing it needs. "
        f"Name the base that it was fine-tuned from, as in ViT-B-32:openai+quickgelu@{spec}."
    )
