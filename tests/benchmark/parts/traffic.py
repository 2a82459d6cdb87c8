"""`traffic` against its baseline, on sites that are regions and on sites whose checkpoints interleave."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from .. import jobs
from ..context import BenchmarkContext
from ..measure import fill_page_cache, get_total_bytes, measure_interleaved
from ..pass_datasets import INTERLEAVED, MEDIUM
from ..tables import Row, define_part, format_bytes, format_ratio, format_seconds

# By table: its key columns and its count.
COLUMNS = {
    "volumes": (["checkpoint", "slot"], "passes"),
    "links": (["source", "target"], "trips"),
    "flows": (["origin", "destination"], "trips"),
}


def _join_tables(name: str, actual_directory: Path, expected_directory: Path) -> pl.DataFrame:
    actual, expected = (
        pl.read_csv(directory / f"{name}.csv", infer_schema=False).with_columns(pl.col("^slot$").str.replace("T", " "))
        for directory in (actual_directory, expected_directory)
    )
    return actual.join(expected, COLUMNS[name][0], how="full", suffix="_expected")


def compute_errors(actual_directory: Path, expected_directory: Path) -> tuple[float, float]:
    """Returns the largest summed absolute error of a table's counts, and the largest error of a median. Both are
    relative."""
    tables = {name: _join_tables(name, actual_directory, expected_directory) for name in COLUMNS}
    count_errors = []
    for name, (_, count) in COLUMNS.items():
        actual, expected = (pl.col(column).cast(int).fill_null(0) for column in (count, f"{count}_expected"))
        count_errors.append(tables[name].select((actual - expected).abs().sum() / expected.sum()).item())
    actual, expected = (pl.col(column).cast(float) for column in ("median_seconds", "median_seconds_expected"))
    return max(count_errors), tables["links"].select(((actual - expected).abs() / expected.clip(1)).max()).item()


@define_part(
    "traffic",
    "Sites | `run traffic`: | DuckDB: | Times as fast: | Sent: | Of the CSV: | Count error: | Worst median:",
    MEDIUM,
    INTERLEAVED,
)
def measure_traffic(context: BenchmarkContext) -> Iterator[Row]:
    for dataset in (MEDIUM, INTERLEAVED):
        sites = context.list_sites(dataset)
        fill_page_cache(sites)
        candidates = {
            "job": partial(jobs.run_stage, context, "traffic", sites),
            "baseline": partial(jobs.run_baseline, context, "traffic traffic", context.prepare_dataset(dataset)),
        }
        runs = measure_interleaved(candidates, context.run_count, min_run_count=context.run_count)
        job, baseline = runs["job"], runs["baseline"]
        count_error, median_error = compute_errors(job.output_directory, baseline.output_directory)
        yield [
            dataset.name,
            format_seconds(job.seconds),
            format_seconds(baseline.seconds),
            format_ratio(baseline.seconds / job.seconds),
            format_bytes(job.get_bytes_sent()),
            f"{job.get_bytes_sent() / get_total_bytes(sites):.1%}",
            f"{count_error:.2%}",
            f"{median_error:.1%}",
        ]
