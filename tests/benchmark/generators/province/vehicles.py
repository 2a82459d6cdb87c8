"""The vehicles of a province, with their plates."""

import numpy as np
import polars as pl

from .config import ProvinceConfig

ALPHABET = np.array(list("0123456789ABCDEFGHJKLMNPQRSTUVWXYZ"))


def format_plates(digits: np.ndarray) -> pl.Series:
    return "S" + pl.Series(np.ascontiguousarray(ALPHABET[digits]).view("U5").ravel())


class Fleet:
    """The attributes of all vehicles, in arrays that are indexed by vehicle."""

    def __init__(self, config: ProvinceConfig, rng: np.random.Generator) -> None:
        self.config = config
        self.rng = rng
        self.city = rng.integers(0, config.cities, config.vehicles)
        self.kind = rng.choice(["commuter", "casual", "taxi", "bus"], config.vehicles, p=[0.55, 0.44, 0.007, 0.003])
        self.colour = rng.choice(10, config.vehicles, p=[0.3, 0.15, 0.04, 0.02, 0.08, 0.02, 0.03, 0.07, 0.04, 0.25])
        self.digits = rng.choice(34**5, config.vehicles, replace=False)[:, None] // 34 ** np.arange(5) % 34
        private = rng.permutation(np.flatnonzero(np.isin(self.kind, ["commuter", "casual"])))
        clone_count = max(4, config.planted // 5)
        self.cloned = private[:clone_count]
        self.copies = private[clone_count : 2 * clone_count]
        self.digits[self.copies] = self.digits[self.cloned]
        self.colour[self.copies] = self.colour[self.cloned]
        self.city[self.copies] = (self.city[self.cloned] + 1) % config.cities
        self.plate = format_plates(self.digits)
        available = private[2 * clone_count :]
        self.unplanted = [list(available[self.city[available] == city]) for city in range(config.cities)]

    def sample_members(self, min_size: int, max_size: int) -> tuple[int, int, np.ndarray]:
        """Returns a group's home city, its destination city, and `min_size` to `max_size` unused vehicles."""
        city = int(self.rng.integers(0, self.config.cities))
        to_city = city + (1 if city == 0 else -1) * (self.rng.random() < 0.2 and self.config.cities > 1)
        size = self.rng.integers(min_size, max_size + 1)
        return city, to_city, np.array([self.unplanted[city].pop() for _ in range(size)])
