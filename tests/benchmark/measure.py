"""Measures the time and peak memory of processes."""

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .context import ROOT

Command = Sequence[str | Path]

TIME_BUDGET_SECONDS = 12


@dataclass
class Measurement:
    """The resource usage and the output of one run."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int
    stdout: str
    stderr: str
    output_directory: Path = Path()
    # A baseline's time, excluding the loading of its records.
    mining_seconds: float = 0
    node_peak_bytes: list[int] = field(default_factory=list)
    coordinator_peak_bytes: int = 0
    coordinator_cpu_seconds: float = 0

    def read_summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = json.loads((self.output_directory / "summary.json").read_text())
        return summary

    def get_metric(self, name: str) -> Any:
        return self.read_summary()["figures"][name]

    def get_record_count(self) -> int:
        return int(self.read_summary()["records"])

    def get_bytes_sent(self) -> int:
        return sum(site["bytes_sent"] for site in self.read_summary()["sites"])


def measure_command(command: Command) -> Measurement:
    """Runs `command` under GNU time, because a direct child would inherit this process's peak resident size."""
    with tempfile.NamedTemporaryFile("r") as usage:
        timed_command = ["time", "--format", "%U %S %M", "--output", usage.name, *command]
        started = time.perf_counter()
        process = subprocess.run(
            timed_command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
        )
        seconds = time.perf_counter() - started
        if process.returncode:
            raise RuntimeError(
                f"{' '.join(map(str, command))} exited with status {process.returncode}: {process.stderr[-2000:]}"
            )
        user, system, kibibytes = usage.read().split()
    return Measurement(seconds, float(user) + float(system), int(kibibytes) << 10, process.stdout, process.stderr)


def measure_interleaved(
    candidates: Mapping[str, Callable[[], Measurement]], max_run_count: int, min_run_count: int = 1
) -> dict[str, Measurement]:
    """Runs the candidates in alternation and returns the median run of each.

    After `min_run_count` rounds, no round starts once TIME_BUDGET_SECONDS have elapsed.
    """
    runs: dict[str, list[Measurement]] = {name: [] for name in candidates}
    deadline = time.monotonic() + TIME_BUDGET_SECONDS
    for round_index in range(max_run_count):
        if round_index >= min_run_count and time.monotonic() > deadline:
            break
        for name, candidate in candidates.items():
            runs[name].append(candidate())
    return {name: _select_median(candidate_runs) for name, candidate_runs in runs.items()}


def _select_median(runs: list[Measurement]) -> Measurement:
    seconds = statistics.median_low(run.seconds for run in runs)
    return next(run for run in runs if run.seconds == seconds)


def _list_files(paths: Iterable[Path]) -> list[Path]:
    return [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]


def get_total_bytes(paths: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in _list_files(paths))


def fill_page_cache(paths: Iterable[Path]) -> None:
    """Reads `paths`, so that the first candidate's time includes no disk reads."""
    block = bytearray(1 << 20)
    for path in _list_files(paths):
        with path.open("rb", buffering=0) as file:
            while file.readinto(block):
                pass
