"""Runs and measures one job: from files, on shards, on a cluster, or with a baseline."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from . import cluster
from .context import BenchmarkContext, Dataset, build_module_command
from .measure import Command, Measurement, fill_page_cache, measure_command


def run_stage(context: BenchmarkContext, command_line: str, sites: Sequence[Path], *options: str | Path) -> Measurement:
    output_directory = context.create_temp_directory()
    return replace(
        measure_command([context.myrmex, "run", *command_line.split(), *sites, *options, "--out", output_directory]),
        output_directory=output_directory,
    )


def ingest_sites(context: BenchmarkContext, sites: Sequence[Path], shards: Path | None = None) -> Measurement:
    """Ingests each site sequentially into a shard of the same name."""
    shards = shards or context.create_temp_directory()
    runs = [measure_command([context.node, "ingest", "--data", shards / site.name, site]) for site in sites]
    seconds = sum(run.seconds for run in runs)
    cpu_seconds = sum(run.cpu_seconds for run in runs)
    return Measurement(
        seconds, cpu_seconds, max(run.peak_bytes for run in runs), "".join(run.stdout for run in runs), "", shards
    )


@cache
def ingest_once(context: BenchmarkContext, dataset: Dataset) -> Measurement:
    """Ingests `dataset` into cached shards. Jobs open only copies of them."""
    fill_page_cache(context.list_sites(dataset))
    return ingest_sites(context, context.list_sites(dataset))


def list_chunk_directories(shards: Sequence[Path]) -> list[Path]:
    return [shard / "chunks" for shard in shards]


@contextmanager
def copy_cold_shards(
    context: BenchmarkContext, dataset: Dataset, site_count: int | None = None
) -> Iterator[list[Path]]:
    """Yields copies of the shards without cached aggregates. Chunks are immutable, so they are hard-linked."""

    def link_or_copy(original: str, target: str) -> None:
        (os.link if original.endswith(".parquet") else shutil.copy2)(original, target)

    directory = context.create_temp_directory()
    shutil.copytree(
        ingest_once(context, dataset).output_directory, directory, copy_function=link_or_copy, dirs_exist_ok=True
    )
    shards = sorted(directory.iterdir())[:site_count]
    fill_page_cache(list_chunk_directories(shards))
    try:
        yield shards
    finally:
        shutil.rmtree(directory)


def run_on_shards(
    context: BenchmarkContext, command_line: str, dataset: Dataset, site_count: int | None = None
) -> Measurement:
    with copy_cold_shards(context, dataset, site_count) as shards:
        return run_stage(context, command_line, shards)


def submit_job(
    context: BenchmarkContext, command_line: str, dataset: Dataset, site_count: int | None = None
) -> Measurement:
    """Submits the job to a new cluster, so that caches are cold and peak memory reflects this job only."""
    with (
        copy_cold_shards(context, dataset, site_count) as shards,
        cluster.start_cluster(context, shards) as running_cluster,
    ):
        return running_cluster.submit_job(command_line)


@cache
def run_once(context: BenchmarkContext, command_line: str, dataset: Dataset) -> Measurement:
    fill_page_cache(context.list_sites(dataset))
    return run_stage(context, command_line, context.list_sites(dataset))


submit_once = cache(submit_job)


def build_baseline_command(context: BenchmarkContext, name: str, input_path: Path, output_directory: Path) -> Command:
    """`name` is a module of baselines/ and one of its jobs, separated by a space."""
    module, job = name.split()
    return [*build_module_command(f"baselines.{module}"), job, input_path, output_directory]


def run_baseline(context: BenchmarkContext, name: str, input_path: Path) -> Measurement:
    """Runs a baseline. It reports its own time, which excludes interpreter startup and imports."""
    output_directory = context.create_temp_directory()
    measurement = measure_command(build_baseline_command(context, name, input_path, output_directory))
    timings = json.loads(measurement.stdout)
    return replace(
        measurement,
        seconds=timings["load_s"] + timings["mine_s"],
        mining_seconds=timings["mine_s"],
        output_directory=output_directory,
    )
