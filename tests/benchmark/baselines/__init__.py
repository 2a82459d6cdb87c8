"""Baselines: what an analyst would write instead of each stage.

Each module is a program. Its arguments are JOB INPUT OUTPUT_DIRECTORY, unless its docstring says otherwise.
"""

import json
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

Loaded = TypeVar("Loaded")

EARTH_RADIUS_METRES = 6_371_008.8
METRES_PER_DEGREE = EARTH_RADIUS_METRES * math.pi / 180
# Myrmex's grid has one column width for each band of this many metres of latitude.
BAND_METRES = 180_000


def run_command_line(load: Callable[[Path], Loaded], **jobs: Callable[[Loaded, Path], None]) -> None:
    """Runs the job named on the command line, and prints the seconds spent loading and mining as JSON."""
    name, input_path, output_directory = sys.argv[1:]
    job = jobs[name]
    started = time.perf_counter()
    records = load(Path(input_path))
    loaded = time.perf_counter()
    job(records, Path(output_directory))
    print(json.dumps({"load_s": loaded - started, "mine_s": time.perf_counter() - loaded}))
