"""Measures the performance goals that do not need the large dataset."""

import re
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from .. import cluster, jobs, quality_metrics
from ..comparisons import GOAL_COMPARISONS, run_comparison
from ..context import BenchmarkContext
from ..measure import Measurement, get_total_bytes, measure_command, measure_interleaved
from ..pass_datasets import LONG, MEDIUM, TINY
from ..tables import (
    GOAL_COLUMNS,
    Row,
    create_maximum_goal_row,
    create_minimum_goal_row,
    define_part,
    format_bytes,
    format_seconds,
    format_yes_no,
    generate_rows,
)

# The progress output omits steps shorter than this.
MIN_REPORTED_STEP_SECONDS = 0.05


@define_part("medium", GOAL_COLUMNS, MEDIUM)
def measure_medium(context: BenchmarkContext) -> Iterator[Row]:
    for comparison in GOAL_COMPARISONS:
        files, shards, baseline = (
            run_comparison(context, comparison)[name] for name in ("files", "shards", "baseline")
        )
        stage = f"`{comparison.stage.command_line}`"
        yield create_minimum_goal_row(
            f"{stage} from CSV, times as fast as DuckDB's load and mining", baseline.seconds / files.seconds, 2.5
        )
        yield [f"{stage} on shards", format_seconds(shards.seconds)]
        yield create_minimum_goal_row(
            "Times as fast as DuckDB's mining alone", baseline.mining_seconds / shards.seconds, 4
        )


@define_part("tiny", GOAL_COLUMNS, TINY)
def measure_tiny(context: BenchmarkContext) -> Iterator[Row]:
    baseline_command = jobs.build_baseline_command(
        context, "duckdb_baseline groups", context.prepare_dataset(TINY), context.create_temp_directory()
    )
    candidates = {
        "myrmex": lambda: jobs.run_stage(context, "groups", context.list_sites(TINY)),
        "python": lambda: measure_command(baseline_command),
    }
    myrmex_run, baseline_run = measure_interleaved(candidates, 7 * context.run_count).values()
    yield ["`run groups`, from command to report", format_seconds(myrmex_run.seconds)]
    yield ["Python starts, imports DuckDB, loads and mines", format_seconds(baseline_run.seconds)]
    yield create_maximum_goal_row("Myrmex's share of that", myrmex_run.seconds / baseline_run.seconds, 0.2)


def _measure_load_seconds(context: BenchmarkContext, page_file: Path) -> float:
    """Returns the seconds until `page_file` is ready in a new browser, excluding the browser's startup."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=context.chromium)
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        started = time.perf_counter()
        page.goto(page_file.as_uri(), wait_until="commit")
        page.wait_for_selector("body[data-ready]", state="attached")
        return time.perf_counter() - started


@define_part("report", GOAL_COLUMNS, MEDIUM)
def measure_report(context: BenchmarkContext) -> Iterator[Row]:
    job = run_comparison(context, GOAL_COMPARISONS[0])["files"]
    page = job.output_directory / "report.html"
    yield create_maximum_goal_row("Size", get_total_bytes([page]), 20e6, format_bytes)
    load_seconds = statistics.median(_measure_load_seconds(context, page) for _ in range(context.run_count))
    yield create_maximum_goal_row("Usable after", load_seconds, 3, format_seconds)
    match = re.search(r"^report +([\d.]+) s", job.stderr, re.MULTILINE)
    write_seconds, bound = (float(match[1]), "") if match else (MIN_REPORTED_STEP_SECONDS, ", at most")
    yield [f"Time to write it{bound}", format_seconds(write_seconds)]
    yield create_maximum_goal_row(
        f"What that adds to the job{bound}", write_seconds / (job.seconds - write_seconds), 0.1, "{:.1%}".format
    )


@define_part("days", GOAL_COLUMNS, MEDIUM, LONG)
def measure_days(context: BenchmarkContext) -> Iterator[Row]:
    four_weeks, sixteen_weeks = (jobs.submit_once(context, "groups", dataset) for dataset in (MEDIUM, LONG))
    yield [
        f"`submit groups` on sixteen weeks, {sixteen_weeks.get_record_count():,} passes",
        format_seconds(sixteen_weeks.seconds),
    ]
    yield ["Sent", format_bytes(sixteen_weeks.get_bytes_sent())]
    yield create_maximum_goal_row(
        "Over what four weeks send", sixteen_weeks.get_bytes_sent() / four_weeks.get_bytes_sent(), 1.5
    )


@contextmanager
def _open_stage_runner(
    context: BenchmarkContext, command: str, shards: list[Path]
) -> Iterator[Callable[[str], Measurement]]:
    if command == "run":
        yield lambda stage: jobs.run_stage(context, stage, shards)
    else:
        with cluster.start_cluster(context, shards) as running_cluster:
            yield running_cluster.submit_job


def _run_after_next_ingest(context: BenchmarkContext, command_line: str, *, ran_before: bool) -> Measurement:
    command, stage = command_line.split()
    with jobs.copy_cold_shards(context, LONG) as shards, _open_stage_runner(context, command, shards) as run_stage:
        if ran_before:
            run_stage(stage)
        jobs.ingest_sites(context, sorted((context.prepare_dataset(LONG) / "next-day").iterdir()), shards[0].parent)
        return run_stage(stage)


@define_part("nightly", "Job | Cold: | After last night's: | Share: | Goal: | Met | The same table", LONG)
def measure_nightly(context: BenchmarkContext) -> Iterator[Row]:
    def create_row(command_line: str) -> Row:
        cold, warm = (
            _run_after_next_ingest(context, command_line, ran_before=ran_before) for ran_before in (False, True)
        )
        stage = command_line.split()[1]
        is_same = quality_metrics.read_table(cold, stage).equals(quality_metrics.read_table(warm, stage))
        goal = create_maximum_goal_row("", warm.seconds / cold.seconds, 0.5)[1:]
        return [
            f"`{command_line}`",
            format_seconds(cold.seconds),
            format_seconds(warm.seconds),
            *goal,
            format_yes_no(is_same),
        ]

    return generate_rows(context, ["run classes", "run hotspots", "submit classes", "submit hotspots"], create_row)
