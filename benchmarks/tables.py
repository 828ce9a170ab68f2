"""Times `opt-hpo check` on a large CSV file of five columns: python -m benchmarks.tables ROWS."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

SPACE_FILE = "train: {data: rows.csv, label: clicked}\nsteps: 200\n"
KILOBYTES_PER_GB = 1e6


def write_table(path: Path, rows: int) -> None:
    """Writes an id, a category, a price, an age and a label, which are the same in every run."""
    query = f"""
        SELECT
            hash(row, 'user') % 100000 AS user_id,
            ['Oslo', 'Lima', 'Pune'][1 + (hash(row, 'city') % 3)::INTEGER] AS city,
            hash(row, 'income') % 1000000 / 100 AS income,
            18 + hash(row, 'age') % 72 AS age,
            hash(row, 'clicked') % 2 AS clicked
        FROM range({rows}) AS numbers(row)
    """
    duckdb.connect().sql(query).write_csv(str(path))


def main() -> None:
    """Prints what `check` says, and then its time and its peak memory."""
    rows = int(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        write_table(Path(folder, "rows.csv"), rows)
        space_file = Path(folder, "rows.yaml")
        space_file.write_text(SPACE_FILE)
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-m", "hpo", "check", str(space_file)])
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if status:
        sys.exit("`check` failed.")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    peak_gb = usage.ru_maxrss / KILOBYTES_PER_GB
    print(f"{rows:,} rows: {seconds:.1f} s, {cpu_seconds:.1f} s of CPU, {peak_gb:.2f} GB")


if __name__ == "__main__":
    main()
