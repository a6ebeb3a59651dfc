"""The list of adapters and benchmarks that `conceptbench run --list` prints."""

from pathlib import Path

from benchmarks.registry import list_adapters
from datasets_build.builders import BUILDERS
from datasets_build.storage.reader import list_built_datasets


def render_catalogue(data_dir: Path) -> str:
    """Return the adapter and benchmark names as text, marking the datasets that are built in `data_dir`."""
    built_names = [directory.name for directory in list_built_datasets(data_dir)]
    descriptions = dict.fromkeys(built_names, "") | BUILDERS
    name_width = max(map(len, descriptions))
    lines = ["Adapters", *(f"  {name}" for name in list_adapters()), "", "Benchmarks"]
    for name, description in sorted(descriptions.items()):
        status = "built" if name in built_names else ""
        lines.append(f"  {name:<{name_width}}  {status:<7}{description}".rstrip())
    return "\n".join(lines)
