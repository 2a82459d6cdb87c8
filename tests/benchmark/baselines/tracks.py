"""polars, fastmob and faiss on a fleet's fixes."""

from datetime import timedelta
from pathlib import Path

import faiss
import numpy as np
import polars as pl
from fastmob import preprocessing

from .. import fix_datasets
from . import EARTH_RADIUS_METRES, METRES_PER_DEGREE, run_command_line

COLUMNS = {"uid_col": "vehicle", "datetime_col": "time", "lng_col": "lon", "lat_col": "lat"}
CLUSTER_COUNT = 100


def is_track_start() -> pl.Expr:
    return pl.col("vehicle").ne_missing(pl.col("vehicle").shift())


def clean_fixes(fixes: pl.DataFrame) -> pl.DataFrame:
    ordered = fixes.sort("vehicle", "time").filter(is_track_start() | (pl.col("time") != pl.col("time").shift()))
    cleaned: pl.DataFrame = preprocessing.filter(ordered, max_speed_kmh=250, is_sorted=True, **COLUMNS)
    return cleaned


def prepare_tracks(fixes: pl.DataFrame, output_directory: Path) -> None:
    simplified = preprocessing.simplify(
        clean_fixes(fixes), "top_down_time_ratio", epsilon_km=0.01, is_sorted=True, **COLUMNS
    )
    simplified.write_csv(output_directory / "fixes.csv")


def find_trips(fixes: pl.DataFrame, output_directory: Path) -> None:
    """Lists the stays, but splits at sampling gaps only, which is less work."""
    fixes = clean_fixes(fixes)
    stays = preprocessing.stay_locations(
        fixes, minutes_for_a_stop=10, spatial_radius_km=0.1, no_data_for_minutes=15, **COLUMNS
    )
    stays.write_csv(output_directory / "stays.csv")
    lon = pl.col("lon")
    lat = pl.col("lat")
    timestamp = pl.col("time")
    longitude_term = lat.radians().cos() * lat.shift().radians().cos() * (lon.diff().radians() / 2).sin() ** 2
    step = 2 * EARTH_RADIUS_METRES * ((lat.diff().radians() / 2).sin() ** 2 + longitude_term).sqrt().arcsin()
    is_trip_start = is_track_start() | (timestamp.diff() > timedelta(minutes=20))
    trip_table = (
        fixes.lazy()
        .with_columns(trip=is_trip_start.cum_sum().set_sorted(), step=pl.when(is_trip_start).then(0).otherwise(step))
        .group_by("trip")
        .agg(
            pl.col("vehicle").first(),
            pl.col("time", "lon", "lat").first().name.prefix("start_"),
            pl.col("time", "lon", "lat").last().name.prefix("end_"),
            metres=pl.col("step").sum(),
            longest=pl.col("step").max(),
            fixes=pl.len(),
        )
        .filter((pl.col("metres") >= 200) & (pl.col("longest") <= 50_000))
    )
    trip_table.collect().write_csv(output_directory / "trips.csv")


def find_areas(fixes: pl.DataFrame, output_directory: Path) -> None:
    """Runs k-means in two dimensions without sorting or cleaning, which is the minimum work."""
    degrees = fixes.select("lon", "lat")
    centroid = degrees.mean().to_numpy()[0]
    scale = METRES_PER_DEGREE * np.array([np.cos(np.radians(centroid[1])), 1])
    metres = ((pl.nth(axis) - centroid[axis]) * scale[axis] for axis in (0, 1))
    points = degrees.select(metres).cast(pl.Float32).to_numpy(order="c")
    model = faiss.Kmeans(2, CLUSTER_COUNT, seed=1, max_points_per_centroid=len(points))
    model.train(points)
    pl.DataFrame(model.centroids / scale + centroid, ["lon", "lat"]).write_csv(output_directory / "areas.csv")


if __name__ == "__main__":
    run_command_line(
        lambda fleet: fix_datasets.scan_fixes(fleet).collect(),
        prepare=prepare_tracks,
        trips=find_trips,
        areas=find_areas,
    )
