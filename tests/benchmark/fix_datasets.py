"""Datasets of fixes: vans that work a week of shifts on a grid of streets, and report every 15 seconds."""

import shutil
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from .context import BenchmarkContext, Dataset

CARRIER_COUNT = 4
DAY_COUNT = 7
TRIPS_PER_SHIFT = 4
TIME_FORMAT = "%Y-%m-%d %H:%M:%S"

_MONDAY = int(datetime(2024, 3, 4, tzinfo=UTC).timestamp())
_INTERVAL_SECONDS = 15
_BLOCK_METRES = 500
_STREET_COUNT = 60
_DEPOT_COUNT = 150


def _simulate_shift(rng: np.random.Generator, depots: NDArray[np.float64], day: int) -> NDArray[np.float64]:
    """Returns rows of seconds, metres east and metres north. A van turns once on each trip, and then unloads."""
    stops = depots[rng.choice(len(depots), TRIPS_PER_SHIFT + 1, replace=False)]
    current_time = _MONDAY + day * 86_400 + rng.integers(5 * 3600, 15 * 3600)
    corners = [(current_time, *stops[0])]
    for origin, target in pairwise(stops):
        east, north = abs(target - origin) / rng.uniform(9, 15)
        corners += [(current_time + east, target[0], origin[1]), (current_time + east + north, *target)]
        current_time += east + north + rng.uniform(12, 20) * 60
        corners.append((current_time, *target))
    corner_times, *axes = np.array(corners).T
    times = np.arange(corner_times[0], corner_times[-1], _INTERVAL_SECONDS)
    times = times[rng.random(len(times)) > 0.02]
    noise_metres = np.where(rng.random(len(times)) < 0.001, 20_000, 5)
    return np.stack([times, *(np.interp(times, corner_times, axis) + rng.normal(0, noise_metres) for axis in axes)], 1)


def _simulate_van(rng: np.random.Generator, depots: NDArray[np.float64], name: str) -> pl.DataFrame:
    times, east, north = np.concatenate([_simulate_shift(rng, depots, day) for day in range(DAY_COUNT)]).T
    position = {"lon": np.round(116.2 + east / 85_300, 6), "lat": np.round(39.8 + north / 111_200, 6)}
    fixes = pl.DataFrame({"time": times.astype(np.int64), **position})
    return fixes.select(pl.lit(name).alias("vehicle"), pl.from_epoch("time"), "lon", "lat")


def _define_fleet(name: str, van_count: int, seed_offset: int) -> Dataset:
    def generate_files(context: BenchmarkContext, directory: Path) -> None:
        rng = np.random.default_rng(context.seed + seed_offset)
        junctions = rng.choice(_STREET_COUNT**2, _DEPOT_COUNT, replace=False)
        depots = np.stack(np.divmod(junctions, _STREET_COUNT), 1) * float(_BLOCK_METRES)
        vans_per_carrier = van_count // (25 if context.is_trial else 1) // CARRIER_COUNT
        for carrier in range(CARRIER_COUNT):
            fixes = pl.concat(_simulate_van(rng, depots, f"V{carrier}{van:05}") for van in range(vans_per_carrier))
            site = directory / "sites" / f"carrier-{carrier + 1}"
            site.mkdir(parents=True)
            fixes.sort("time", "vehicle").write_csv(site / "fixes.csv", datetime_format=TIME_FORMAT)

    return Dataset(name, generate_files)


def _generate_flood(context: BenchmarkContext, directory: Path) -> None:
    """Writes one day of fixes far beyond a node's memory budget: 100 copies of a day, under distinct ids."""
    day = scan_fixes(context.prepare_dataset(FLEET)).filter(pl.col("time").dt.weekday() == 1).collect()
    site = directory / "sites" / "flood"
    site.mkdir(parents=True)
    with (site / "fixes.csv").open("wb") as file:
        for copy in range(100):
            renamed = day.with_columns(pl.col("vehicle") + f"-{copy}")
            renamed.write_csv(file, include_header=copy == 0, datetime_format=TIME_FORMAT)


def scan_fixes(directory: Path) -> pl.LazyFrame:
    return pl.scan_csv(directory / "sites/*/fixes.csv", schema_overrides={"time": pl.Datetime("ms")})


def _raise_missing_dataset(_: BenchmarkContext, directory: Path) -> None:
    raise RuntimeError(f"this part needs public data: add --input {directory.stem}=DIR")


def _generate_taxis(context: BenchmarkContext, directory: Path) -> None:
    """Writes the first million rows of T-Drive, with a header."""
    columns = ["vehicle", "time", "lon", "lat"]
    files = [file for file in sorted(context.prepare_dataset(TDRIVE).iterdir()) if file.stat().st_size]
    rows = pl.scan_csv(files, has_header=False, schema=dict.fromkeys(columns, pl.String))
    rows.head(1_000_000).sink_csv(directory / "sites/taxis/fixes.csv", mkdir=True)


def _generate_partitioned_taxis(context: BenchmarkContext, directory: Path) -> None:
    for index, taxi in enumerate(sorted(context.prepare_dataset(TDRIVE).iterdir())):
        site = directory / "sites" / f"taxis-{index % 4}"
        site.mkdir(parents=True, exist_ok=True)
        shutil.copy(taxi, site)


FEW_VANS = _define_fleet("few-vans", 200, 5)
FLEET = _define_fleet("fleet", 2000, 6)
FLOOD = Dataset("flood", _generate_flood)
TDRIVE = Dataset("tdrive", _raise_missing_dataset)
VALLEYBIKE = Dataset("valleybike", _raise_missing_dataset)
TAXIS = Dataset("taxis", _generate_taxis)
PARTITIONED_TAXIS = Dataset("dealt-taxis", _generate_partitioned_taxis)
