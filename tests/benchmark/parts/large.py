"""`groups` on the large dataset, and extrapolations to a real network and a real province."""

from collections.abc import Iterator

from .. import jobs, quality_metrics
from ..context import BenchmarkContext
from ..measure import Measurement, fill_page_cache, get_total_bytes
from ..pass_datasets import LARGE
from ..tables import (
    GOAL_COLUMNS,
    Row,
    create_maximum_goal_row,
    create_minimum_goal_row,
    define_part,
    format_bytes,
    format_memory,
    format_millions,
    format_seconds,
    generate_rows,
)

LINK_BYTES_PER_SECOND = 200e6 / 8

# The province of the MCR-ACA paper.
SOURCE_COUNT = 100
RECORD_COUNT = 50e9
RECORDS_PER_DAY = 70e6


def _submit_groups(context: BenchmarkContext, site_count: int | None = None) -> Measurement:
    return jobs.submit_once(context, "groups", LARGE, site_count or len(context.list_sites(LARGE)))


def _get_chunk_bytes(context: BenchmarkContext, site_count: int | None = None) -> int:
    return get_total_bytes(
        jobs.list_chunk_directories(sorted(jobs.ingest_once(context, LARGE).output_directory.iterdir())[:site_count])
    )


@define_part("large", GOAL_COLUMNS, LARGE)
def measure_large(context: BenchmarkContext) -> Iterator[Row]:
    myrmex_run = jobs.run_once(context, "groups", LARGE)
    yield create_maximum_goal_row(
        f"`run groups` from CSV, {myrmex_run.get_record_count():,} passes", myrmex_run.seconds, 60, format_seconds
    )
    yield create_minimum_goal_row(
        "F1",
        quality_metrics.score_table(context, "groups", LARGE, myrmex_run.output_directory)["f1"],
        0.93,
        "{:.3f}".format,
    )
    ingest = jobs.ingest_once(context, LARGE)
    submitted = _submit_groups(context)
    yield ["`ingest`, one site after the other", format_seconds(ingest.seconds)]
    yield create_maximum_goal_row("Its peak", ingest.peak_bytes, 2**30, format_memory)
    yield [f"`submit groups` to {len(submitted.node_peak_bytes)} nodes", format_seconds(submitted.seconds)]
    yield create_maximum_goal_row("Peak of the largest node", max(submitted.node_peak_bytes), 2**30, format_memory)
    yield create_maximum_goal_row("Peak of the coordinator", submitted.coordinator_peak_bytes, 2**31, format_memory)
    yield ["Sent, of the CSV", f"{submitted.get_bytes_sent() / get_total_bytes(context.list_sites(LARGE)):.2%}"]
    fill_page_cache(context.list_sites(LARGE))
    baseline = jobs.run_baseline(context, "duckdb_baseline groups", context.prepare_dataset(LARGE))
    yield ["DuckDB from CSV", format_seconds(baseline.seconds)]
    yield ["Its peak", format_memory(baseline.peak_bytes)]
    yield create_minimum_goal_row("`run groups`, times as fast", baseline.seconds / myrmex_run.seconds, 5)
    yield [
        "DuckDB's F1",
        f"{quality_metrics.score_table(context, 'groups', LARGE, baseline.output_directory)['f1']:.3f}",
    ]


@define_part(
    "wan",
    "Passes: | Classes: | In place: | Sent: | With the link: | At the centre: | Copied: | With the link: | Times as fast:",
    LARGE,
)
def measure_wan(context: BenchmarkContext) -> Iterator[Row]:
    def create_row(site_count: int) -> Row:
        distributed = _submit_groups(context, site_count)
        central = jobs.run_on_shards(context, "groups", LARGE, site_count)
        cells = [format_millions(central.get_record_count()), central.get_metric("classes")]
        totals = []
        for job, transferred_bytes in (
            (distributed, distributed.get_bytes_sent()),
            (central, _get_chunk_bytes(context, site_count)),
        ):
            totals.append(job.seconds + transferred_bytes / LINK_BYTES_PER_SECOND)
            cells += [format_seconds(job.seconds), format_bytes(transferred_bytes), format_seconds(totals[-1])]
        return [*cells, f"{totals[1] / totals[0]:.1f}"]

    return generate_rows(context, (2, 4, 8, 12), create_row)


@define_part("sizing", "What | Measured for a million passes: | Times, in millions of passes: | Estimate:", LARGE)
def estimate_sizing(context: BenchmarkContext) -> Iterator[Row]:
    job = _submit_groups(context)
    stored = RECORD_COUNT / SOURCE_COUNT
    daily = RECORDS_PER_DAY / SOURCE_COUNT
    month = 28 * RECORDS_PER_DAY
    estimates = (
        ("A source's disk, for all its records", _get_chunk_bytes(context), stored, format_bytes),
        ("A source's CPU, to ingest a day", jobs.ingest_once(context, LARGE).cpu_seconds, daily, format_seconds),
        ("A source's CPU, for `groups` on four weeks", job.cpu_seconds, month / SOURCE_COUNT, format_seconds),
        ("A source's CPU, for `groups` on all its records", job.cpu_seconds, stored, format_seconds),
        ("A source's memory, for four weeks", sum(job.node_peak_bytes), month / SOURCE_COUNT, format_memory),
        ("Sent by all sources, for four weeks", job.get_bytes_sent(), month, format_bytes),
        ("That, over one link of 200 Mbit/s", job.get_bytes_sent() / LINK_BYTES_PER_SECOND, month, format_seconds),
        ("The coordinator's CPU, for four weeks", job.coordinator_cpu_seconds, month, format_seconds),
        ("The coordinator's memory, for four weeks", job.coordinator_peak_bytes, month, format_memory),
    )
    for label, measured, pass_count, format_value in estimates:
        per_record = measured / job.get_record_count()
        yield [label, format_value(per_record * 1e6), f"{pass_count / 1e6:,g}", format_value(per_record * pass_count)]
