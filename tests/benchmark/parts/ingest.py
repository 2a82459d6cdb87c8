"""`myrmex-node ingest`, compared with programs that convert the same files into Parquet."""

from collections.abc import Callable, Iterator
from pathlib import Path

from .. import jobs
from ..comparisons import DATASETS
from ..context import BenchmarkContext, Dataset
from ..fix_datasets import FLOOD
from ..formats import FILES, FORMATS
from ..measure import Measurement, fill_page_cache, get_total_bytes, measure_interleaved
from ..tables import Row, define_part, format_bytes, format_memory, format_seconds, generate_rows

COLUMNS = "Input | Size: | Shards: | Myrmex: | Peak: | Baseline | Its time: | Times as fast:"
DUCKDB = ("DuckDB", "duckdb_baseline load")
PYARROW = ("pyarrow", "loads ingest")
READ_BY_PYARROW = ("CSV", "CSV in gzip", "CSV in zstd", "Parquet", "JSON Lines")


def _compare_ingest(
    context: BenchmarkContext, input_path: Path, sites: list[Path], baseline: tuple[str, str] | None
) -> Row:
    candidates: dict[str, Callable[[], Measurement]] = {"myrmex": lambda: jobs.ingest_sites(context, sites)}
    if baseline:
        candidates["baseline"] = lambda: jobs.run_baseline(context, baseline[1], input_path)
    fill_page_cache(sites)
    runs = measure_interleaved(candidates, context.run_count)
    myrmex_run = runs["myrmex"]
    cells = [
        format_bytes(get_total_bytes(sites)),
        format_bytes(get_total_bytes([myrmex_run.output_directory])),
        format_seconds(myrmex_run.seconds),
        format_memory(myrmex_run.peak_bytes),
    ]
    if not baseline:
        return [*cells, "no baseline"]
    return [
        *cells,
        baseline[0],
        format_seconds(runs["baseline"].seconds),
        f"{runs['baseline'].seconds / myrmex_run.seconds:.1f}",
    ]


@define_part("ingest", COLUMNS, *DATASETS)
def measure_ingest(context: BenchmarkContext) -> Iterator[Row]:
    def create_row(dataset: Dataset) -> Row:
        sites = context.list_sites(dataset)
        baseline = DUCKDB if (sites[0] / "passes.csv").exists() else PYARROW
        return [dataset.name, *_compare_ingest(context, context.prepare_dataset(dataset), sites, baseline)]

    return generate_rows(context, DATASETS, create_row)


@define_part("formats", COLUMNS, FORMATS)
def measure_formats(context: BenchmarkContext) -> Iterator[Row]:
    def create_row(name: str) -> Row:
        file = context.prepare_dataset(FORMATS) / FILES[name]
        return [name, *_compare_ingest(context, file, [file], PYARROW if name in READ_BY_PYARROW else None)]

    return generate_rows(context, FILES, create_row)


@define_part("flood", "Fixes of a single day: | Size: | Peak, at the default `--memory`:", FLOOD)
def measure_flood(context: BenchmarkContext) -> Iterator[Row]:
    measurement = jobs.ingest_once(context, FLOOD)
    yield [
        measurement.stdout.split()[1],
        format_bytes(get_total_bytes(context.list_sites(FLOOD))),
        format_memory(measurement.peak_bytes),
    ]
