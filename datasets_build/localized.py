"""Builds `svo-probes-localized` with the default localizer."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from datasets_build.builders.svo_probes import build_localized
from datasets_build.storage.writer import write_dataset
from datasets_build.utils.errors import ConceptBenchError

LOCALIZER_MODULE = "baselines.localized"  # run as a program, because `datasets_build` does not import `baselines`


class LocalizerError(ConceptBenchError):
    """The program that selects the localized rows failed."""


def write_localized_dataset(dataset_dir: Path, data_dir: Path) -> Path:
    """Run the localizer on the svo-probes in `dataset_dir`. Write its rows under `data_dir`, and return their path."""
    with TemporaryDirectory() as directory:
        keep_path = Path(directory, "keep.txt")
        arguments = ["--benchmark", str(dataset_dir.resolve()), "--out", str(keep_path)]
        if status := subprocess.run([sys.executable, "-m", LOCALIZER_MODULE, *arguments], check=False).returncode:
            raise LocalizerError(
                f"`python -m {LOCALIZER_MODULE}` exited with status {status}: see its error above. "
                f"{dataset_dir} is unchanged, and the same command reuses it."
            )
        return write_dataset(build_localized(dataset_dir, keep_path), data_dir)
