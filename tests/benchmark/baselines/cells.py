"""polars counts the vehicles in each cell and hour, along the straight segments between their fixes.

It does no cleaning, except that it skips segments that exceed the maximum speed.
"""

from pathlib import Path

import polars as pl
from polars import col

from .. import fix_datasets
from . import BAND_METRES, EARTH_RADIUS_METRES, METRES_PER_DEGREE, run_command_line

CELL_METRES = 600
HOUR_SECONDS = 3600
MAX_GAP_SECONDS = 900
MAX_METRES_PER_SECOND = 250 / 3.6


def compute_columns_per_degree() -> pl.Expr:
    band = ((col("row") + 0.5) * (CELL_METRES / BAND_METRES)).floor()
    return ((band + 0.5) * (BAND_METRES / EARTH_RADIUS_METRES)).cos() * (METRES_PER_DEGREE / CELL_METRES)


def split_segments(segments: pl.LazyFrame, axis: str, index: str, other_axes: list[str]) -> pl.LazyFrame:
    """Splits each segment where `axis` is an integer, and stores the floor of each part in the column `index`."""
    start = col(f"{axis}0")
    end = col(f"{axis}1")
    first = pl.min_horizontal(start, end)
    last = pl.max_horizontal(start, end)
    parts = segments.with_columns(
        pl.int_ranges(first.floor().cast(pl.Int32), last.floor().cast(pl.Int32) + 1, dtype=pl.Int32).alias(index)
    ).explode(index)
    ends = []
    for side, coordinate in enumerate([start, end]):
        fraction = (
            pl.when(start == end)
            .then(side)
            .otherwise((coordinate.clip(col(index), col(index) + 1) - start) / (end - start))
        )
        ends += [
            (col(f"{name}0") + (col(f"{name}1") - col(f"{name}0")) * fraction).alias(f"{name}{side}")
            for name in other_axes
        ]
    return parts.with_columns(ends)


def rasterize_tracks(fixes: pl.LazyFrame) -> pl.LazyFrame:
    step = {name: col(name).shift(-1) - col(name) for name in "txy"}
    east = step["x"] * METRES_PER_DEGREE * (col("y") * (CELL_METRES / EARTH_RADIUS_METRES)).cos()
    metres = (east**2 + (step["y"] * CELL_METRES) ** 2).sqrt()
    seconds = step["t"] * HOUR_SECONDS
    is_connected = (
        (col("vehicle").shift(-1) == col("vehicle"))
        & (seconds <= MAX_GAP_SECONDS + 0.5)
        & (metres <= MAX_METRES_PER_SECOND * seconds + 40)
    )
    segments = fixes.select(
        "vehicle",
        *[col(name).alias(f"{name}0") for name in "txy"],
        *[pl.when(is_connected).then(col(name).shift(-1)).otherwise(col(name)).alias(f"{name}1") for name in "txy"],
    )
    segments = split_segments(split_segments(segments, "t", "slot", ["x", "y"]), "y", "row", ["x"])
    return split_segments(segments.with_columns(col("x0", "x1") * compute_columns_per_degree()), "x", "column", [])


def find_hotspots(fixes: pl.DataFrame, output_directory: Path) -> None:
    tracks = fixes.sort("vehicle", "time").select(
        "vehicle",
        t=col("time").dt.epoch("s") / HOUR_SECONDS,
        x=col("lon") + 180,
        y=col("lat") * (METRES_PER_DEGREE / CELL_METRES),
    )
    counts = rasterize_tracks(tracks.lazy()).group_by("slot", "row", "column").agg(vehicles=col("vehicle").n_unique())
    counts.sort("slot", "row", "column").select(
        slot=pl.from_epoch(col("slot").cast(pl.Int64) * HOUR_SECONDS),
        lon=((col("column") + 0.5) / compute_columns_per_degree() - 180).round(7),
        lat=((col("row") + 0.5) * (CELL_METRES / METRES_PER_DEGREE)).round(7),
        vehicles="vehicles",
    ).sink_csv(output_directory / "hotspots.csv", datetime_format="%Y-%m-%dT%H:%M:%S")


if __name__ == "__main__":
    run_command_line(lambda fleet: fix_datasets.scan_fixes(fleet).collect(), hotspots=find_hotspots)
