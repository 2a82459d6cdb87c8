"""Compares the results of the stages on real fixes with the data's labels and with other programs."""

import gzip
from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import polars as pl

from .. import fix_datasets, jobs
from ..baselines import EARTH_RADIUS_METRES
from ..context import BenchmarkContext
from ..fix_datasets import TAXIS, VALLEYBIKE
from ..quality_metrics import read_table, to_cartesian
from ..tables import Row, define_part

COLUMNS = "Check | Myrmex | Beside"


def _read_prepared_fixes(context: BenchmarkContext, command_line: str) -> pl.DataFrame:
    return read_table(jobs.run_once(context, command_line, TAXIS), "fixes")


def _check_tolerance(context: BenchmarkContext) -> Row:
    clean = _read_prepared_fixes(context, "prepare --no-compress")
    kept = _read_prepared_fixes(context, "prepare")
    is_kept = clean.join(kept.with_columns(kept=True), ["vehicle", "time"], "left", maintain_order="left")["kept"]
    dropped_indices = np.flatnonzero(is_kept.is_null())
    kept_indices = np.flatnonzero(is_kept.is_not_null())
    following = np.searchsorted(kept_indices, dropped_indices)
    start = kept_indices[following - 1]
    end = kept_indices[following]
    points = to_cartesian(clean)
    times = clean["time"].to_numpy()
    fraction = (times[dropped_indices] - times[start]) / (times[end] - times[start])
    expected = points[start] + (points[end] - points[start]) * fraction[:, None]
    expected *= EARTH_RADIUS_METRES / np.linalg.norm(expected, axis=1, keepdims=True)
    max_error_metres = np.linalg.norm(expected - points[dropped_indices], axis=1).max()
    check = f"`prepare`: the farthest of the {len(dropped_indices):,} fixes that compression drops, of {len(clean):,}"
    return [check, f"{max_error_metres:.4f} m", "the tolerance: 10 m"]


def _check_gap_split(context: BenchmarkContext, minutes: int) -> Row:
    lon = pl.col("lon")
    lat = pl.col("lat")
    timestamp = pl.col("time")
    fixes = fix_datasets.scan_fixes(context.prepare_dataset(TAXIS)).filter(
        lon.abs() <= 180, lat.abs() <= 90, (lon != 0) | (lat != 0)
    )
    tracks = fixes.sort("vehicle", "time").filter(timestamp.n_unique().over("vehicle") > 1)
    is_trip_start = (timestamp.diff().over("vehicle") > timedelta(minutes=minutes)).fill_null(True)
    myrmex_run = jobs.run_once(
        context, f"trips --gap {minutes}min --keep-unreachable --no-stay-split --keep-noise", TAXIS
    )
    expected_trip_count = tracks.select(is_trip_start.sum()).collect().item()
    return [
        f"`trips`: the plain split at {minutes} min",
        len(read_table(myrmex_run, "trips")),
        f"polars: {expected_trip_count:,}",
    ]


def _check_squared_error(context: BenchmarkContext) -> Row:
    # Importing it takes seconds, and no other part needs it.
    from sklearn.cluster import KMeans

    points = to_cartesian(_read_prepared_fixes(context, "prepare --no-compress"))
    centroid = points.mean(axis=0)
    points -= centroid
    model = KMeans(100, random_state=1).fit(points)
    squared_errors = []
    for seed in (1, 2, 3):
        areas = read_table(jobs.run_once(context, f"areas --k 100 --seed {seed}", TAXIS), "areas")
        model.cluster_centers_ = to_cartesian(areas) - centroid
        squared_errors.append(f"{-model.score(points) / len(points) / 1e6:.2f}")
    baseline_cell = f"scikit-learn's `KMeans`: {model.inertia_ / len(points) / 1e6:.2f} km²"
    return [
        "`areas --k 100`: the mean squared error, for three seeds",
        f"{', '.join(squared_errors)} km²",
        baseline_cell,
    ]


@define_part("taxis", COLUMNS, TAXIS)
def check_taxis(context: BenchmarkContext) -> Iterator[Row]:
    yield _check_tolerance(context)
    for minutes in (5, 20, 60):
        yield _check_gap_split(context, minutes)
    yield _check_squared_error(context)


@define_part("valleybike", COLUMNS, VALLEYBIKE)
def check_valleybike(context: BenchmarkContext) -> Iterator[Row]:
    """A true cut lies between two fixes of a bike that have different route ids."""
    directory = context.prepare_dataset(VALLEYBIKE)
    days = (gzip.decompress(file.read_bytes()) for file in sorted(directory.glob("*.csv.gz")))
    fixes = pl.concat(pl.read_csv(day, skip_lines=2, infer_schema=False) for day in days)
    timestamp = pl.col("Date").str.to_datetime("%Y-%m-%d %H:%M:%S%.f%#z", strict=False)
    fixes = fixes.with_columns(time=timestamp).drop_nulls("time").sort("Bike", "time", "Route ID")
    steps = fixes.unique(["Bike", "time"], keep="first", maintain_order=True).select(
        gap=pl.col("time").diff().over("Bike").dt.total_milliseconds() / 1000,
        is_cut=(pl.col("Route ID") != pl.col("Route ID").shift()).over("Bike"),
    )
    gap, is_cut = (column.to_numpy() for column in steps.drop_nulls())

    def compute_f1(theta: float) -> float:
        return float(2 * (is_cut & (gap > theta)).sum() / (is_cut.sum() + (gap > theta).sum()))

    theta = jobs.run_stage(context, "trips --columns vehicle=Bike", [directory]).get_metric("gap_seconds")
    best = max(range(10, 3600, 5), key=compute_f1)
    yield [
        f"F1 of the cuts at θ = {theta:g} s",
        f"{compute_f1(theta):.3f}",
        f"the best fixed gap, {best} s: {compute_f1(best):.3f}",
    ]
