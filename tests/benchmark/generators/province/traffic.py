"""Simulates each day's trips and their true passes."""

from datetime import timedelta

import numpy as np
import polars as pl

from .config import DAY, HOUR, MINUTE, ProvinceConfig
from .habits import ERRAND, HabitGenerator, sample_errand_times
from .roads import RoadNetwork
from .tables import create_table
from .vehicles import Fleet


class TrafficSimulator:
    """Days must be generated in order, because a trip delays the next departure of its vehicle."""

    def __init__(
        self,
        config: ProvinceConfig,
        rng: np.random.Generator,
        roads: RoadNetwork,
        fleet: Fleet,
        schedule: HabitGenerator,
    ) -> None:
        self.config = config
        self.rng = rng
        self.roads = roads
        self.fleet = fleet
        self.schedule = schedule
        self.next_departure = np.full(config.vehicles, -np.inf)  # earliest next departure of each vehicle

    def generate_trips(self, day: int) -> pl.DataFrame:
        config = self.config
        rng = self.rng
        weekday = (config.start + timedelta(day)).weekday()
        scheduled = self.schedule.habits.filter(pl.col("days") & (1 << weekday) != 0)
        convoy = scheduled["convoy"].to_numpy()
        drift = np.where(convoy >= 0, rng.normal(size=config.planted or 1)[convoy], rng.normal(size=len(scheduled)))
        scheduled = scheduled.with_columns(departure=(pl.col("departure") + pl.col("spread") * drift).cast(pl.Int64))
        planned = pl.concat([scheduled, self.schedule.one_off_trips.filter(day=day)], how="diagonal").drop(
            "days", "spread", "day"
        )
        planned = planned.filter(rng.random(len(planned)) < 0.9)

        rate = np.select(
            [self.fleet.kind == "casual", self.fleet.kind == "commuter"], [1.6, 0.3 if weekday < 5 else 1.3], 0
        )
        vehicles = np.repeat(np.arange(config.vehicles), rng.poisson(rate))
        target_city = np.clip(
            self.fleet.city[vehicles] + rng.choice([-1, 0, 1], len(vehicles), p=[0.02, 0.96, 0.02]),
            0,
            config.cities - 1,
        )
        ends = np.stack(
            [self.roads.sample_junctions(self.fleet.city[vehicles]), self.roads.sample_central_junctions(target_city)]
        )
        flip = rng.integers(0, 2, len(vehicles))
        trip_indices = np.arange(len(vehicles))
        errands = create_table(
            len(vehicles),
            vehicle=vehicles,
            rank=ERRAND,
            convoy=-1,
            departure=sample_errand_times(rng, len(vehicles)),
            origin=ends[flip, trip_indices],
            target=ends[1 - flip, trip_indices],
            east_first=rng.integers(0, 2, len(vehicles)),
        )
        trips = self.drop_conflicting_trips(pl.concat([planned, errands], how="diagonal"))

        vehicles = np.flatnonzero(self.fleet.kind == "taxi")
        origin = self.roads.sample_junctions(self.fleet.city[vehicles])
        departure = rng.uniform(5 * HOUR, 8 * HOUR, len(vehicles))
        fares = []
        for fare in range(20):
            destination = (
                self.roads.sample_central_junctions(self.fleet.city[vehicles])
                if fare % 2
                else self.roads.sample_junctions(self.fleet.city[vehicles])
            )
            fares.append(
                create_table(
                    len(vehicles),
                    vehicle=vehicles,
                    rank=ERRAND,
                    convoy=-1,
                    departure=departure,
                    origin=origin,
                    target=destination,
                    east_first=rng.integers(0, 2, len(vehicles)),
                )
            )
            origin = destination
            departure = (
                departure + 1.2 * self.roads.compute_durations(fares[-1]) + rng.uniform(4, 25, len(vehicles)) * MINUTE
            )
        return pl.concat([trips, *fares], how="diagonal")

    def drop_conflicting_trips(self, trips: pl.DataFrame) -> pl.DataFrame:
        """Drop trips until each vehicle has time to get from the end of one to the start of the next."""
        trips = trips.with_columns(duration=self.roads.compute_durations(trips)).sort(
            "vehicle", "departure", maintain_order=True
        )
        while True:
            link = trips.select(origin="target", target=pl.col("origin").shift(-1, fill_value=0), east_first=pl.lit(1))
            next_departure = (
                trips["departure"].to_numpy() + 1.2 * trips["duration"].to_numpy() + self.roads.compute_durations(link)
            )
            vehicle, departure, rank = (trips[column].to_numpy() for column in ("vehicle", "departure", "rank"))
            conflicts = np.flatnonzero((vehicle[1:] == vehicle[:-1]) & (departure[1:] < next_departure[:-1]))
            if not len(conflicts):
                return trips.drop("duration")
            keep = np.ones(len(trips), bool)
            keep[conflicts + (rank[conflicts + 1] >= rank[conflicts])] = False
            trips = trips.filter(keep)

    def generate_passes(self, day: int) -> pl.DataFrame:
        """Returns the true passes of `day`, without camera errors."""
        rng = self.rng
        trips = self.generate_trips(day)
        trips = trips.filter(
            day * DAY + trips["departure"].to_numpy() >= self.next_departure[trips["vehicle"].to_numpy()]
        )
        row, junction, direction, seconds, step = self.roads.expand_routes(trips)
        vehicle, convoy, departure = (trips[column].to_numpy() for column in ("vehicle", "convoy", "departure"))
        is_convoy = convoy >= 0
        pace = np.where(
            is_convoy, rng.normal(1, 0.05, self.config.planted or 1)[convoy], rng.normal(1, 0.05, len(trips))
        )
        signal_delay = np.where(
            is_convoy[row],
            rng.normal(0, 12, (self.config.planted or 1, step.max() + 1))[convoy[row], step],
            rng.normal(0, 12, len(row)),
        )
        lag = is_convoy * rng.uniform(0, 60, len(trips))
        time = day * DAY + (departure + lag)[row] + pace[row] * seconds + signal_delay + rng.normal(0, 4, len(row))
        np.maximum.at(self.next_departure, vehicle[row], time + HOUR)
        return create_table(len(row), vehicle=vehicle[row], time=time, junction=junction, direction=direction)
