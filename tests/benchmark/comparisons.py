"""Every stage with its fastest baseline, on a small and a large input."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from . import jobs, quality_metrics
from .context import BenchmarkContext, Dataset
from .fix_datasets import FEW_VANS, FLEET
from .measure import Measurement, fill_page_cache, measure_interleaved
from .pass_datasets import MEDIUM, SMALL


@dataclass(frozen=True)
class Stage:
    command_line: str
    quality_metric: quality_metrics.QualityMetric
    baseline_title: str = "no baseline"
    baseline: str | None = None


@dataclass(frozen=True)
class BenchmarkCase:
    stage: Stage
    dataset: Dataset

    def __str__(self) -> str:
        return f"`{self.stage.command_line}`, {self.dataset.name}"


GROUPS = Stage("groups", quality_metrics.create_f1_metric("groups"), "DuckDB", "duckdb_baseline groups")
COMPANIONS = Stage("companions", quality_metrics.create_f1_metric("companions"), "DuckDB", "duckdb_baseline companions")
PLATES = Stage("plates", quality_metrics.create_f1_metric("misreads", "clones"), "DuckDB", "passes plates")
PASS_STAGES = (
    GROUPS,
    COMPANIONS,
    Stage("classes", quality_metrics.create_row_count_metric("classes", "classes"), "DuckDB", "passes classes"),
    PLATES,
    Stage("outliers", quality_metrics.create_row_count_metric("outliers", "vehicles ranked")),
    Stage("forecast", quality_metrics.create_row_count_metric("forecast", "forecasts")),
    Stage("hotspots", quality_metrics.describe_sightings, "DuckDB", "passes hotspots"),
    Stage("periods", quality_metrics.describe_first_pattern, "DuckDB", "passes periods"),
)
FIX_STAGES = (
    Stage("prepare", quality_metrics.create_row_count_metric("fixes", "fixes kept"), "fastmob", "tracks prepare"),
    Stage("trips --gap 20min", quality_metrics.describe_trips, "fastmob", "tracks trips"),
    Stage("areas --k 100", quality_metrics.describe_centre_distance, "faiss", "tracks areas"),
    Stage("similar --k 100", quality_metrics.create_row_count_metric("similar", "trips in groups")),
    Stage("segments", quality_metrics.describe_osim),
    Stage("hotspots", quality_metrics.describe_sightings, "polars", "cells hotspots"),
)
DATASETS = (SMALL, MEDIUM, FEW_VANS, FLEET)
COMPARISONS = [BenchmarkCase(stage, dataset) for stage in PASS_STAGES for dataset in (SMALL, MEDIUM)] + [
    BenchmarkCase(stage, fleet) for stage in FIX_STAGES for fleet in (FEW_VANS, FLEET)
]
# These have goals, so they also run on shards, and are always run `run_count` times.
GOAL_COMPARISONS = (BenchmarkCase(GROUPS, MEDIUM), BenchmarkCase(COMPANIONS, MEDIUM))


@cache
def run_comparison(context: BenchmarkContext, comparison: BenchmarkCase) -> dict[str, Measurement]:
    """Returns the median run of "files", and of "baseline" and "shards" where `comparison` has them."""
    command_line = comparison.stage.command_line
    baseline = comparison.stage.baseline
    dataset = comparison.dataset
    candidates: dict[str, Callable[[], Measurement]] = {
        "files": lambda: jobs.run_stage(context, command_line, context.list_sites(dataset))
    }
    if baseline:
        candidates["baseline"] = lambda: jobs.run_baseline(context, baseline, context.prepare_dataset(dataset))
    if comparison in GOAL_COMPARISONS:
        candidates["shards"] = lambda: jobs.run_on_shards(context, command_line, dataset)
    fill_page_cache(context.list_sites(dataset))
    return measure_interleaved(
        candidates, context.run_count, min_run_count=context.run_count if comparison in GOAL_COMPARISONS else 1
    )
