"""The parameters of a province, and units of time in seconds."""

from dataclasses import dataclass
from datetime import date

MINUTE = 60
HOUR = 3600
DAY = 86400


@dataclass(frozen=True)
class ProvinceConfig:
    cities: int
    side: int  # junctions along one edge of a city
    vehicles: int
    planted: int  # routine groups, and as many convoys
    days: int = 28
    start: date = date(2013, 12, 2)
    coverage: float = 0.6  # fraction of junctions with a camera
    missed: float = 0.10
    misread: float = 0.015


SIZES = {
    "small": ProvinceConfig(2, 12, 4_500, 30),
    "medium": ProvinceConfig(2, 16, 33_000, 100),
    "large": ProvinceConfig(6, 20, 279_000, 600),
}
