"""Runs the simulation, and writes the sites and the ground truth."""

from pathlib import Path

import numpy as np
import polars as pl

from .cameras import CameraSimulator
from .config import ProvinceConfig
from .habits import HabitGenerator
from .roads import RoadNetwork
from .traffic import TrafficSimulator
from .vehicles import Fleet


def write_dataset(config: ProvinceConfig, seed: int, output_directory: Path) -> int:
    """Returns the number of records written."""
    rng = np.random.default_rng(seed)
    roads = RoadNetwork(config, rng)
    fleet = Fleet(config, rng)
    schedule = HabitGenerator(config, rng, roads, fleet)
    traffic = TrafficSimulator(config, rng, roads, fleet, schedule)
    cameras = CameraSimulator(config, rng, roads, fleet)
    truth = output_directory / "truth"
    sites = {
        (city, subsystem): output_directory / "sites" / f"city{city + 1}{'ab'[subsystem]}"
        for city in range(config.cities)
        for subsystem in (0, 1)
    }
    truth.mkdir(parents=True)
    for key, directory in sites.items():
        directory.mkdir(parents=True)
        cameras.list_checkpoints(*key).write_csv(directory / "checkpoints.csv")
    record_count = 0
    misreads = []
    for day in range(config.days):
        passes = traffic.generate_passes(day)
        for subsystem in (0, 1):
            observed = cameras.simulate_cameras(passes, subsystem)
            record_count += len(observed)
            misreads.append(
                observed.filter(pl.col("HPHM") != pl.col("plate")).select(read="HPHM", vehicle="plate").unique()
            )
            for (city,), part in observed.group_by("city"):
                with open(sites[city, subsystem] / "passes.csv", "ab") as file:
                    part.drop("city", "plate").write_csv(file, include_header=file.tell() == 0)
    for name, rows in schedule.truth.items():
        pl.DataFrame(rows, ["group", "vehicle", "kind"], orient="row").write_csv(truth / f"{name}.csv")
    pl.concat(misreads).unique().filter(~pl.col("read").is_in(fleet.plate.implode())).sort("read", "vehicle").write_csv(
        truth / "misreads.csv"
    )
    fleet.plate.gather(fleet.cloned).to_frame("vehicle").write_csv(truth / "clones.csv")
    fleet.plate.to_frame("vehicle").write_csv(truth / "vehicles.csv")
    row, junction, direction, seconds, _ = roads.expand_routes(schedule.habits)
    schedule.habits[row].select(
        vehicle=fleet.plate.gather(schedule.habits["vehicle"].to_numpy()[row]),
        days="days",
        junction=junction,
        direction=direction,
        second=(pl.col("departure") + seconds).cast(pl.Int64),
    ).filter(roads.has_any_camera[junction]).write_csv(truth / "habits.csv")
    return record_count
