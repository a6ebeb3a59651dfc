"""Times reading, building and running a synthetic table of five-way rows, in which every caption is different.

python -m scripts.timing.tables [ROWS]
"""

import csv
import sys
import tempfile
from pathlib import Path

import pandas as pd

from scripts.timing.processes import measure_process
from tests.loopback import make_jpeg

IMAGE_COUNT = 2000
READ_SCRIPT = "import sys; from datasets_build.resolve import load_split; load_split(sys.argv[1]).fingerprint"


def write_table(directory, row_count):
    """Write the images and a CSV table of `row_count` rows to `directory`, and return the table's path."""
    for index in range(IMAGE_COUNT):
        (directory / f"{index}.jpg").write_bytes(make_jpeg(index))
    with (directory / "rows.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "caption", *(f"negative_caption_{number}" for number in range(1, 5))])
        for row in range(row_count):
            captions = (f"a brown dog pulls cart {row} past gate {number} of the old farm" for number in range(5))
            writer.writerow([f"{row % IMAGE_COUNT}.jpg", *captions])
    return directory / "rows.csv"


def main(row_count, work_dir):
    """Print the CPU time and peak memory of each step."""
    table = write_table(work_dir, row_count)
    pd.read_csv(table).to_parquet(work_dir / "rows.parquet")
    directories = ["--out", work_dir / "results", "--cache", work_dir / "cache"]
    steps = {
        "read the CSV": ["-c", READ_SCRIPT, table],
        "read the Parquet file": ["-c", READ_SCRIPT, work_dir / "rows.parquet"],
        "build, with the audit": ["-m", "datasets_build", "table", table, "--name", "built", "--data", work_dir],
        "read the built directory": ["-c", READ_SCRIPT, work_dir / "built"],
        "run random on the CSV": ["-m", "benchmarks.run", "--adapter", "random", "--benchmark", table, *directories],
    }
    for label, arguments in steps.items():
        run = measure_process(sys.executable, *arguments)
        print(f"{label}: {run.cpu_seconds:.1f} CPU s, {run.peak_gigabytes * 1024:.0f} MB", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(int(sys.argv[1]) if sys.argv[1:] else 100_000, Path(directory))
