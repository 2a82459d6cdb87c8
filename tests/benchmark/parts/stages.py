"""Every stage, through `run` and through `submit`."""

import os
import platform
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .. import cluster, jobs, quality_metrics
from ..comparisons import (
    COMPANIONS,
    COMPARISONS,
    DATASETS,
    FIX_STAGES,
    GROUPS,
    PASS_STAGES,
    PLATES,
    BenchmarkCase,
    run_comparison,
)
from ..context import BenchmarkContext
from ..fix_datasets import FEW_VANS, FLEET
from ..measure import get_total_bytes, measure_command
from ..pass_datasets import DENSE, LARGE, MANY_SITES, MEDIUM, NOISY
from ..tables import (
    Row,
    create_maximum_goal_row,
    define_part,
    format_bytes,
    format_memory,
    format_millions,
    format_seconds,
    format_yes_no,
    generate_rows,
)

RELAY_COUNT = 13


@define_part("machine", "Program | Processor | Cores: | Memory: | System")
def describe_machine(context: BenchmarkContext) -> Iterator[Row]:
    cpu_info = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next((line.split(": ")[1] for line in cpu_info if line.startswith("model name")), platform.machine())
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    version = measure_command([context.myrmex, "--version"]).stdout.strip()
    yield [version, processor, len(os.sched_getaffinity(0)), format_memory(total), platform.system()]


@define_part("run", "Job | Records: | Myrmex: | Peak: | Baseline | Its time: | Its peak: | Times as fast:", *DATASETS)
def measure_run(context: BenchmarkContext) -> Iterator[Row]:
    def create_row(comparison: BenchmarkCase) -> Row:
        myrmex_run = run_comparison(context, comparison)["files"]
        baseline = run_comparison(context, comparison).get("baseline")
        baseline_cells = (
            [
                format_seconds(baseline.seconds),
                format_memory(baseline.peak_bytes),
                f"{baseline.seconds / myrmex_run.seconds:.1f}",
            ]
            if baseline
            else []
        )
        myrmex_cells = [
            format_millions(myrmex_run.get_record_count()),
            format_seconds(myrmex_run.seconds),
            format_memory(myrmex_run.peak_bytes),
        ]
        return [comparison, *myrmex_cells, comparison.stage.baseline_title, *baseline_cells]

    return generate_rows(context, COMPARISONS, create_row)


@define_part(
    "submit",
    "Job | Time: | Largest node: | Coordinator: | Sent: | Of the CSV: | Baseline, once loaded: | Times as fast:",
    *DATASETS,
)
def measure_submit(context: BenchmarkContext) -> Iterator[Row]:
    def create_row(comparison: BenchmarkCase) -> Row:
        myrmex_run = jobs.submit_once(context, comparison.stage.command_line, comparison.dataset)
        baseline = run_comparison(context, comparison).get("baseline")
        peaks = [format_memory(max(myrmex_run.node_peak_bytes)), format_memory(myrmex_run.coordinator_peak_bytes)]
        sent = [
            format_bytes(myrmex_run.get_bytes_sent()),
            f"{myrmex_run.get_bytes_sent() / get_total_bytes(context.list_sites(comparison.dataset)):.2%}",
        ]
        baseline_cells = (
            [format_seconds(baseline.mining_seconds), f"{baseline.mining_seconds / myrmex_run.seconds:.1f}"]
            if baseline
            else []
        )
        return [comparison, format_seconds(myrmex_run.seconds), *peaks, *sent, *baseline_cells]

    return generate_rows(context, COMPARISONS, create_row)


@define_part("quality", "Job | Myrmex | The baseline", *DATASETS)
def measure_quality(context: BenchmarkContext) -> Iterator[Row]:
    def create_row(comparison: BenchmarkCase) -> Row:
        runs = run_comparison(context, comparison)
        describe_quality = partial(comparison.stage.quality_metric, context, comparison.dataset)
        return [comparison, *(describe_quality(runs[name]) for name in ("files", "baseline") if name in runs)]

    return generate_rows(context, COMPARISONS, create_row)


@define_part("growth", "Job | Records: | Time: | Peak: | Ten times the records cost: | Goal: | Met", *DATASETS, LARGE)
def measure_growth(context: BenchmarkContext) -> Iterator[Row]:
    def create_row(comparison: BenchmarkCase) -> Row:
        if comparison.dataset == LARGE:
            smaller = MEDIUM
            larger = jobs.run_once(context, comparison.stage.command_line, LARGE)
        else:
            smaller = FEW_VANS
            larger = run_comparison(context, comparison)["files"]
        base = run_comparison(context, BenchmarkCase(comparison.stage, smaller))["files"]
        factor = 10 * (larger.seconds / larger.get_record_count()) / (base.seconds / base.get_record_count())
        cells = [
            format_millions(larger.get_record_count()),
            format_seconds(larger.seconds),
            format_memory(larger.peak_bytes),
        ]
        return [comparison, *cells, *create_maximum_goal_row("", factor, 12, "{:.1f}".format)[1:]]

    return generate_rows(
        context,
        [BenchmarkCase(stage, LARGE) for stage in PASS_STAGES] + [BenchmarkCase(stage, FLEET) for stage in FIX_STAGES],
        create_row,
    )


@define_part(
    "relays", "Nodes: | Relays: | `submit`: | `run` on the same shards: | The same groups | F1:", MEDIUM, MANY_SITES
)
def measure_relays(context: BenchmarkContext) -> Iterator[Row]:
    for dataset, relay_count in ((MEDIUM, 0), (MANY_SITES, RELAY_COUNT)):
        with (
            jobs.copy_cold_shards(context, dataset) as shards,
            cluster.start_cluster(context, shards, relay_count) as running_cluster,
        ):
            submitted = running_cluster.submit_job("groups")
            policy_options = ("--pseudonym-key", running_cluster.key_path, "--pseudonym-epoch", "current")
        with jobs.copy_cold_shards(context, dataset) as shards:
            local = jobs.run_stage(context, "groups", shards, *policy_options, "--min-vehicles", "3")
        # `submit` reports pseudonyms and `run` reports plates, so the members are not compared.
        actual, expected = (
            quality_metrics.read_table(job, "descriptions").drop("members") for job in (submitted, local)
        )
        f1 = quality_metrics.score_table(context, "groups", MEDIUM, local.output_directory)["f1"]
        times = [format_seconds(submitted.seconds), format_seconds(local.seconds)]
        yield [len(shards), relay_count, *times, format_yes_no(actual.equals(expected)), f"{f1:.3f}"]


@define_part(
    "hard-worlds", "World | Table | Precision: | Recall: | F1: | DuckDB's F1: | Sent, of the CSV:", DENSE, NOISY
)
def measure_hard_datasets(context: BenchmarkContext) -> Iterator[Row]:
    tables = {"groups": GROUPS, "companions": COMPANIONS, "misreads": PLATES, "clones": PLATES}
    for dataset in (DENSE, NOISY):
        for table, stage in tables.items():
            runs = run_comparison(context, BenchmarkCase(stage, dataset))
            myrmex_scores, baseline_scores = (
                quality_metrics.score_table(context, table, dataset, runs[name].output_directory)
                for name in ("files", "baseline")
            )
            scores = [
                f"{score:.3f}"
                for score in (
                    myrmex_scores["precision"],
                    myrmex_scores["recall"],
                    myrmex_scores["f1"],
                    baseline_scores["f1"],
                )
            ]
            yield [
                dataset.name,
                table,
                *scores,
                f"{runs['files'].get_bytes_sent() / get_total_bytes(context.list_sites(dataset)):.2%}",
            ]
