"""pyarrow reads fixes, including their timestamps, and writes them as Parquet. It checks, sorts and flushes nothing."""

from pathlib import Path

import pyarrow as pa
from pyarrow import csv, json, parquet

from . import run_command_line


def load_fixes(input_path: Path) -> pa.Table:
    if input_path.is_dir():
        return pa.concat_tables(map(csv.read_csv, input_path.glob("sites/*/fixes.csv")))
    return {".parquet": parquet.read_table, ".jsonl": json.read_json}.get(input_path.suffix, csv.read_csv)(input_path)


def write_parquet(fixes: pa.Table, output_directory: Path) -> None:
    parquet.write_table(fixes, output_directory / "fixes.parquet")


if __name__ == "__main__":
    run_command_line(load_fixes, ingest=write_parquet)
