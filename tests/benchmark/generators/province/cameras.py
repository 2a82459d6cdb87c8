"""Converts true passes to camera records."""

import numpy as np
import polars as pl

from .config import ProvinceConfig
from .roads import RoadNetwork
from .vehicles import ALPHABET, Fleet, format_plates

CONFUSABLE_PAIRS = ["0D", "0Q", "8B", "5S", "2Z", "VW", "1L", "6G", "MN", "EF", "UV", "7T"]


class CameraSimulator:
    """The cameras of the two subsystems, 0 and 1, that every city has."""

    def __init__(self, config: ProvinceConfig, rng: np.random.Generator, roads: RoadNetwork, fleet: Fleet) -> None:
        self.config = config
        self.rng = rng
        self.roads = roads
        self.fleet = fleet

    def simulate_cameras(self, passes: pl.DataFrame, subsystem: int) -> pl.DataFrame:
        """Returns the records of one subsystem's cameras, with missed, misread and duplicated passes."""
        config = self.config
        rng = self.rng
        observed = passes.filter(
            self.roads.has_camera[subsystem][passes["junction"].to_numpy()] & (rng.random(len(passes)) >= config.missed)
        )
        observed = pl.concat([observed, observed.filter(rng.random(len(observed)) < 0.005)]).sort(
            "time", maintain_order=True
        )
        vehicle = observed["vehicle"].to_numpy()
        row_count = len(observed)
        confusable_index = np.arange(34)
        for a, b in rng.permutation([np.searchsorted(ALPHABET, list(pair)) for pair in CONFUSABLE_PAIRS]):
            confusable_index[a], confusable_index[b] = b, a
        digits = self.fleet.digits[vehicle]
        misread_rows = np.flatnonzero(rng.random(row_count) < config.misread * 34 / 22)
        character_index = rng.integers(0, 5, len(misread_rows))
        digits[misread_rows, character_index] = confusable_index[digits[misread_rows, character_index]]
        colour = np.where(rng.random(row_count) < 0.15, rng.integers(0, 10, row_count), self.fleet.colour[vehicle])
        timestamp = pl.lit(config.start).cast(pl.Datetime) + pl.duration(seconds="time")
        return observed.select(
            HPHM=format_plates(digits),
            JGSJ=timestamp.dt.strftime("%Y%m%d%H%M%S"),
            JGDD=self.format_camera_name(subsystem),
            XSFX="direction",
            XSSD=pl.Series(np.clip(rng.normal(42, 11, row_count), 3, 130).astype(int)),
            CSYS=pl.Series(list("ABCDEFGHIJ")).gather(colour),
            city=pl.col("junction") // config.side**2,
            plate=self.fleet.plate.gather(vehicle),
        )

    def format_camera_name(self, subsystem: int) -> pl.Expr:
        junction = pl.col("junction")
        side = self.config.side
        return pl.format(
            "{} corner of Road {} and Street {}", pl.lit(["NW", "SE"][subsystem]), junction // side, junction % side
        )

    def list_checkpoints(self, city: int, subsystem: int) -> pl.DataFrame:
        side = self.config.side
        junction = np.flatnonzero(self.roads.has_camera[subsystem])
        junction = junction[junction // side**2 == city]
        east = self.roads.east[junction // side] + 25 * subsystem
        north = self.roads.north[junction % side] - 25 * subsystem
        return pl.DataFrame({"junction": junction}).select(
            checkpoint=self.format_camera_name(subsystem),
            lon=pl.Series(np.round(118.7 + east / 94_400, 6)),
            lat=pl.Series(np.round(32.0 + north / 110_900, 6)),
        )
