"""The settings of one benchmark run, and the inputs that it caches."""

import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def build_module_command(module: str) -> list[str]:
    """Returns the command that runs `module`, a dotted name relative to this package."""
    return [sys.executable, "-m", f"{__package__}.{module}"]


@dataclass(frozen=True)
class Dataset:
    """A directory with one subdirectory per site under sites/. `generate_files` creates it."""

    name: str
    generate_files: Callable[["BenchmarkContext", Path], None]


@dataclass(eq=False)
class BenchmarkContext:
    """The options of one invocation, and the failures recorded so far."""

    program_directory: Path
    work_directory: Path
    scratch_directory: Path
    seed: int
    run_count: int
    is_trial: bool
    chromium: str
    provided_datasets: dict[str, Path]
    failures: list[str] = field(default_factory=list)

    @property
    def myrmex(self) -> Path:
        return self.program_directory / "myrmex"

    @property
    def node(self) -> Path:
        return self.program_directory / "myrmex-node"

    def create_temp_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch_directory))

    def prepare_dataset(self, dataset: Dataset) -> Path:
        """Returns the directory of `dataset`, and generates it if absent. An interrupted generation is restarted."""
        if dataset.name in self.provided_datasets:
            return self.provided_datasets[dataset.name]
        directory = self.work_directory / f"{'trial' if self.is_trial else 'seed'}-{self.seed}" / dataset.name
        if not directory.exists():
            print(f"generating {directory}", file=sys.stderr)
            partial_directory = directory.with_suffix(".partial")
            shutil.rmtree(partial_directory, ignore_errors=True)
            directory.parent.mkdir(parents=True, exist_ok=True)
            dataset.generate_files(self, partial_directory)
            partial_directory.rename(directory)
        return directory

    def list_sites(self, dataset: Dataset) -> list[Path]:
        return sorted((self.prepare_dataset(dataset) / "sites").iterdir())
