"""Generates recurring trips, and plants the groups, convoys and clones."""

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from .config import HOUR, MINUTE, ProvinceConfig
from .roads import RoadNetwork
from .tables import create_table
from .vehicles import Fleet

# Weekday bit masks; bit 0 is Monday.
WORKDAYS = 0b0011111
EVERY_DAY = 0b1111111
ERRANDS_BY_HOUR = np.array([2, 1, 1, 1, 1, 3, 8, 18, 24, 22, 21, 20, 19, 19, 20, 21, 23, 27, 26, 21, 17, 13, 8, 4.0])
# Trip ranks. Of two conflicting trips of one vehicle, the one with the lower rank is kept.
PLANTED = 0
HABIT = 1
ERRAND = 2


def sample_errand_times(rng: np.random.Generator, row_count: int) -> np.ndarray:
    hours = rng.choice(24, row_count, p=ERRANDS_BY_HOUR / ERRANDS_BY_HOUR.sum())
    return (hours + rng.random(row_count)) * HOUR


class HabitGenerator:
    """Holds the recurring `habits`, the planted `one_off_trips`, and the ground `truth`."""

    def __init__(self, config: ProvinceConfig, rng: np.random.Generator, roads: RoadNetwork, fleet: Fleet) -> None:
        self.config = config
        self.rng = rng
        self.roads = roads
        self.fleet = fleet
        self.generate_habits()

    def generate_habits(self) -> None:
        """Habits recur by weekday. The trips of one convoy (`convoy` >= 0) share one departure time."""
        config = self.config
        rng = self.rng
        habits = []
        self.truth: dict[str, list[tuple[int, str, str]]] = {"groups": [], "companions": []}
        one_off_trips = [
            create_table(0, vehicle=0, rank=0, convoy=0, day=0, departure=0, origin=0, target=0, east_first=0)
        ]

        def add_habit(vehicle: np.ndarray, rank: int = HABIT, convoy: int = -1, **columns: ArrayLike) -> None:
            rows = create_table(len(vehicle), vehicle=vehicle, rank=rank, convoy=convoy, **columns)
            habits.append(rows.select(sorted(rows.columns)))

        vehicles = np.flatnonzero(self.fleet.kind == "commuter")
        home = self.roads.sample_junctions(self.fleet.city[vehicles])
        work = self.roads.sample_central_junctions(self.fleet.city[vehicles])
        east_first = rng.integers(0, 2, len(vehicles))
        outbound = rng.normal(7.8 * HOUR, 40 * MINUTE, len(vehicles))
        spread = rng.uniform(2, 14, len(vehicles)) * MINUTE
        inbound = outbound + rng.normal(9.6 * HOUR, 45 * MINUTE, len(vehicles))
        add_habit(
            vehicles, days=WORKDAYS, departure=outbound, spread=spread, origin=home, target=work, east_first=east_first
        )
        add_habit(
            vehicles,
            days=WORKDAYS,
            departure=inbound,
            spread=1.5 * spread,
            origin=work,
            target=home,
            east_first=1 - east_first,
        )

        vehicles = np.flatnonzero(
            np.isin(self.fleet.kind, ["commuter", "casual"]) & (rng.random(config.vehicles) < 0.3)
        )
        add_habit(
            vehicles,
            days=1 << rng.integers(0, 7, len(vehicles)),
            departure=sample_errand_times(rng, len(vehicles)),
            spread=8 * MINUTE,
            origin=self.roads.sample_junctions(self.fleet.city[vehicles]),
            target=self.roads.sample_central_junctions(self.fleet.city[vehicles]),
            east_first=rng.integers(0, 2, len(vehicles)),
        )

        vehicles = np.flatnonzero(self.fleet.kind == "bus")
        ends = (
            self.roads.sample_junctions(self.fleet.city[vehicles]),
            self.roads.sample_central_junctions(self.fleet.city[vehicles]),
        )
        first = 6 * HOUR + rng.uniform(0, HOUR, len(vehicles))
        for run in range(8):
            add_habit(
                vehicles,
                days=EVERY_DAY,
                departure=first + run * 2 * HOUR,
                spread=1.5 * MINUTE,
                origin=ends[run % 2],
                target=ends[1 - run % 2],
                east_first=run % 2,
            )

        for group in range(config.planted):
            city, to_city, vehicles = self.fleet.sample_members(3, 8)
            add_habit(
                vehicles,
                PLANTED,
                days=1 << rng.integers(0, 7),
                spread=5 * MINUTE,
                **self.roads.sample_long_route(city, to_city),
                departure=rng.uniform(5 * HOUR, 22.5 * HOUR) + rng.uniform(-6, 6, len(vehicles)) * MINUTE,
            )
            self.truth["groups"] += [(group, self.fleet.plate[int(member)], "weekly") for member in vehicles]

            city, to_city, vehicles = self.fleet.sample_members(2, 6)
            daily = rng.random() < 0.25
            if daily:
                add_habit(
                    vehicles,
                    PLANTED,
                    group,
                    days=WORKDAYS,
                    departure=rng.normal(7.8 * HOUR, 40 * MINUTE),
                    spread=10 * MINUTE,
                    **self.roads.sample_long_route(city, to_city),
                )
            else:
                for day in rng.choice(config.days, min(int(rng.integers(4, 9)), config.days), replace=False):
                    one_off_trips.append(
                        create_table(
                            len(vehicles),
                            vehicle=vehicles,
                            rank=PLANTED,
                            convoy=group,
                            day=day,
                            departure=sample_errand_times(rng, 1),
                            **self.roads.sample_long_route(city, to_city),
                        )
                    )
            self.truth["companions"] += [
                (group, self.fleet.plate[int(member)], "daily" if daily else "irregular") for member in vehicles
            ]
        for pair in zip(self.fleet.cloned, self.fleet.copies):  # on six days both are on the road at once
            for day in rng.choice(config.days, min(6, config.days), replace=False):
                departure = sample_errand_times(rng, 1)
                one_off_trips += [
                    create_table(
                        1,
                        vehicle=vehicle,
                        rank=PLANTED,
                        convoy=-1,
                        day=day,
                        departure=departure,
                        **self.roads.sample_long_route(self.fleet.city[vehicle], self.fleet.city[vehicle]),
                    )
                    for vehicle in pair
                ]
        self.habits = pl.concat(habits)
        self.one_off_trips = pl.concat(one_off_trips)
