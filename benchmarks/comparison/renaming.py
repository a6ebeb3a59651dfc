"""Applies `--rename` and `--group-seeds` to labels."""

import re
from collections.abc import Sequence

from benchmarks.comparison.seeds import remove_seed
from datasets_build.utils.errors import InvalidArgumentError


def map_labels(labels: Sequence[str], renames: Sequence[str], group_seeds: bool) -> dict[str, str]:
    """Return the name in tables of each of `labels`. Of the OLD=NEW `renames` that match a label, the first applies.

    With `group_seeds`, OLD also matches a label without its seed, and no name contains a seed.
    """
    aliases_by_label = {label: [label, remove_seed(label)] if group_seeds else [label] for label in labels}
    name_by_label: dict[str, str] = {}
    for rename in renames:
        name_by_label = _match_rename(rename, aliases_by_label) | name_by_label
    names = {label: name_by_label.get(label, label) for label in labels}
    return {label: remove_seed(name) for label, name in names.items()} if group_seeds else names


def _match_rename(rename: str, aliases_by_label: dict[str, list[str]]) -> dict[str, str]:
    """Return NEW for each label with an alias that OLD matches, where `*` matches any text.

    Both sides of `rename` may contain `=`, so OLD is the longest prefix that matches.
    """
    for separator in reversed(list(re.finditer("=", rename))):
        pattern = re.compile(".*".join(map(re.escape, rename[: separator.start()].split("*"))), re.DOTALL)
        name = rename[separator.end() :].strip()
        matches = [label for label, aliases in aliases_by_label.items() if any(map(pattern.fullmatch, aliases))]
        if matches and name:
            return dict.fromkeys(matches, name)
    raise InvalidArgumentError(
        f"--rename is {rename!r}; expected OLD=NEW, where OLD matches one of: {', '.join(map(repr, aliases_by_label))}."
    )
