"""Quality metrics. Each reads an output directory of Myrmex or of a baseline and returns a short description."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from . import fix_datasets
from .baselines import EARTH_RADIUS_METRES
from .context import BenchmarkContext, Dataset, build_module_command
from .measure import Measurement, measure_command

QualityMetric = Callable[[BenchmarkContext, Dataset, Measurement], str]


@cache
def score_table(
    context: BenchmarkContext, table_name: str, dataset: Dataset, output_directory: Path
) -> dict[str, float]:
    scores: dict[str, float] = json.loads(
        measure_command(
            [
                *build_module_command("scorers.score"),
                table_name,
                context.prepare_dataset(dataset),
                output_directory / f"{table_name}.csv",
            ]
        ).stdout
    )
    return scores


def read_table(run: Measurement, name: str) -> pl.DataFrame:
    return pl.read_csv(run.output_directory / f"{name}.csv", try_parse_dates=True, infer_schema_length=10_000)


def to_cartesian(positions: pl.DataFrame) -> NDArray[np.float64]:
    lon = np.radians(positions["lon"].to_numpy())
    lat = np.radians(positions["lat"].to_numpy())
    axes = [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
    return np.stack([EARTH_RADIUS_METRES * axis for axis in axes], 1)


def create_f1_metric(*tables: str) -> QualityMetric:
    def describe_f1(context: BenchmarkContext, dataset: Dataset, run: Measurement) -> str:
        return ", ".join(
            f"F1 {score_table(context, name, dataset, run.output_directory)['f1']:.3f} for {name}" for name in tables
        )

    return describe_f1


def create_row_count_metric(name: str, noun: str) -> QualityMetric:
    return lambda _context, _dataset, run: f"{len(read_table(run, name)):,} {noun}"


def describe_sightings(_context: BenchmarkContext, _dataset: Dataset, run: Measurement) -> str:
    return f"{read_table(run, 'hotspots')['vehicles'].sum():,} sightings"


def describe_first_pattern(_context: BenchmarkContext, _dataset: Dataset, run: Measurement) -> str:
    return f"{len(read_table(run, 'periods').filter(pattern=1)):,} slots in the first pattern"


def describe_trips(context: BenchmarkContext, fleet: Dataset, run: Measurement) -> str:
    van_count = (
        fix_datasets.scan_fixes(context.prepare_dataset(fleet)).select(pl.col("vehicle").n_unique()).collect().item()
    )
    expected_count = van_count * fix_datasets.DAY_COUNT * fix_datasets.TRIPS_PER_SHIFT
    return f"{len(read_table(run, 'trips')):,} trips of {expected_count:,} driven"


def describe_centre_distance(context: BenchmarkContext, fleet: Dataset, run: Measurement) -> str:
    sample = to_cartesian(fix_datasets.scan_fixes(context.prepare_dataset(fleet)).gather_every(101).collect())
    squared_distances = np.min(
        [((sample - centre) ** 2).sum(1) for centre in to_cartesian(read_table(run, "areas"))], axis=0
    )
    return f"{np.sqrt(squared_distances.mean()):,.0f} m to the nearest centre"


def describe_osim(_context: BenchmarkContext, _dataset: Dataset, run: Measurement) -> str:
    return f"{run.get_metric('clusters'):,} clusters, OSim {run.get_metric('osim'):.3f}"
