"""The road network, its cameras, and routes through it."""

import numpy as np
import polars as pl

from .config import ProvinceConfig
from .tables import create_table


class RoadNetwork:
    """Cities are square road grids in a row, 40 km apart; a junction is `column * side + row`."""

    def __init__(self, config: ProvinceConfig, rng: np.random.Generator) -> None:
        self.config = config
        self.rng = rng
        gaps = self.rng.uniform(700, 1300, config.cities * config.side)
        gaps[:: config.side] = 40_000
        self.east = np.cumsum(gaps) - gaps[0]
        self.north = np.cumsum(self.rng.uniform(700, 1300, config.side))
        self.centres = self.rng.uniform(0.2, 0.8, (config.cities, 3, 2)) * config.side
        self.generate_cameras()

    def generate_cameras(self) -> None:
        config = self.config
        rng = self.rng
        junctions = config.cities * config.side**2
        covered = rng.random(junctions) < config.coverage
        owner = rng.integers(0, 2, junctions)
        shared = rng.random(junctions) < 0.1
        self.has_camera = np.stack([covered & ((owner == subsystem) | shared) for subsystem in (0, 1)])
        self.has_any_camera = self.has_camera[0] | self.has_camera[1]

    def sample_junctions(self, city: np.ndarray) -> np.ndarray:
        offsets = self.rng.integers(0, self.config.side**2, len(city))
        return np.asarray(city * self.config.side**2 + offsets)

    def sample_central_junctions(self, city: np.ndarray) -> np.ndarray:
        side = self.config.side
        centres = self.centres[city, self.rng.integers(0, 3, len(city))]
        position = centres + self.rng.normal(0, side / 10, (len(city), 2))
        column, row = np.clip(position, 0, side - 1).astype(int).T
        return np.asarray((city * side + column) * side + row)

    def sample_long_route(self, city: int, to_city: int) -> dict[str, int]:
        """Returns a route that passes at least five cameras."""
        for _ in range(10_000):
            ends = self.sample_junctions(np.array([city, to_city]))
            route = {"origin": ends[0], "target": ends[1], "east_first": self.rng.integers(0, 2)}
            if self.has_any_camera[self.expand_routes(create_table(1, **route))[1]].sum() >= 5:
                return route
        raise SystemExit("no route passes five cameras: raise --side or --coverage")

    def expand_routes(self, trips: pl.DataFrame) -> tuple[np.ndarray, ...]:
        """Returns each junction of each L-shaped trip: trip row, junction, direction, seconds from the start, step."""
        side = self.config.side
        (x0, y0), (x1, y1) = (np.divmod(trips[end].to_numpy(), side) for end in ("origin", "target"))
        steps = abs(x1 - x0) + abs(y1 - y0)
        row = np.repeat(np.arange(len(trips)), steps)
        step = np.arange(len(row)) - np.repeat(np.cumsum(steps) - steps, steps) + 1
        x0, y0, dx, dy, east_first = (a[row] for a in (x0, y0, x1 - x0, y1 - y0, trips["east_first"].to_numpy() == 1))
        along_x = np.where(east_first, np.minimum(step, abs(dx)), np.maximum(step - abs(dy), 0))
        x = x0 + np.sign(dx) * along_x
        y = y0 + np.sign(dy) * (step - along_x)
        eastward = np.where(east_first, step <= abs(dx), step > abs(dy))
        direction = np.where(eastward, np.where(dx > 0, 2, 6), np.where(dy > 0, 0, 4))
        motorway = abs(x // side - x0 // side) * 40_000
        streets = abs(self.east[x] - self.east[x0]) + abs(self.north[y] - self.north[y0]) - motorway
        return row, x * side + y, direction, streets / 9.5 + motorway / 27, step

    def compute_durations(self, trips: pl.DataFrame) -> np.ndarray:
        row, _, _, seconds, _ = self.expand_routes(trips)
        total = np.zeros(len(trips))
        total[row] = seconds
        return total
