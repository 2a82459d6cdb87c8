"""Datasets of passes: the provinces that generators/province simulates, and datasets derived from them."""

import shutil
from datetime import date, timedelta
from pathlib import Path

import polars as pl

from .context import BenchmarkContext, Dataset, build_module_command
from .measure import measure_command

FIRST_DAY = date(2013, 12, 2)
HISTORY_WEEKS = 16
SOURCE_COUNT = 130


def _define_province(name: str, options: str, trial_vehicles: int, seed_offset: int) -> Dataset:
    def generate_files(context: BenchmarkContext, directory: Path) -> None:
        trial_options = f"--vehicles {trial_vehicles} --planted 10" if context.is_trial else ""
        command_line = f"--start {FIRST_DAY} {options} {trial_options} --seed {context.seed + seed_offset}"
        measure_command([*build_module_command("generators.province"), directory, *command_line.split()])

    return Dataset(name, generate_files)


SMALL = _define_province("small", "--size small", 200, 1)
MEDIUM = _define_province("medium", "--size medium", 400, 0)
LARGE = _define_province("large", "--size large", 1200, 2)
DENSE = _define_province("dense", "--size medium --side 9 --vehicles 45000", 400, 3)
NOISY = _define_province("noisy", "--size medium --vehicles 15000 --coverage 0.4 --missed 0.2 --misread 0.03", 400, 4)
# With the seed of the medium dataset it has the same vehicles and habits.
_LONGER = _define_province("longer", f"--size medium --days {7 * HISTORY_WEEKS + 1}", 400, 0)


def _scan_passes(site: Path) -> pl.LazyFrame:
    return pl.scan_csv(site / "passes.csv", infer_schema=False)


def _write_site(passes: pl.LazyFrame, original: Path, directory: Path) -> None:
    directory.mkdir(parents=True)
    shutil.copy(original / "checkpoints.csv", directory)
    passes.sink_csv(directory / "passes.csv")


def _generate_long(context: BenchmarkContext, directory: Path) -> None:
    """Writes HISTORY_WEEKS weeks under sites/, and the following day under next-day/."""
    full_directory = context.create_temp_directory() / "world"
    _LONGER.generate_files(context, full_directory)
    is_history = pl.col("JGSJ") < f"{FIRST_DAY + timedelta(weeks=HISTORY_WEEKS):%Y%m%d}"
    for site in (full_directory / "sites").iterdir():
        _write_site(_scan_passes(site).filter(is_history), site, directory / "sites" / site.name)
        _write_site(_scan_passes(site).filter(~is_history), site, directory / "next-day" / site.name)
    shutil.move(full_directory / "truth", directory)
    shutil.rmtree(full_directory)


def _generate_tiny(context: BenchmarkContext, directory: Path) -> None:
    """Writes the passes of a few planted groups, so that the result and the report are not empty."""
    site = context.list_sites(SMALL)[0]
    members = pl.scan_csv(context.prepare_dataset(SMALL) / "truth/groups.csv").select("group", HPHM="vehicle")
    passes = _scan_passes(site).join(members, "HPHM").sort("group", "JGSJ", "HPHM").head(1000).drop("group")
    _write_site(passes, site, directory / "sites" / site.name)


def _generate_many_sites(context: BenchmarkContext, directory: Path) -> None:
    """Partitions the checkpoints of each site of the medium dataset over its fraction of the sources."""
    sites = context.list_sites(MEDIUM)
    for site_index, site in enumerate(sites):
        sources = range(site_index, SOURCE_COUNT, len(sites))
        passes = _scan_passes(site).with_columns(partition=pl.col("JGDD").rank("dense") % len(sources)).collect()
        for (partition,), partition_passes in passes.partition_by("partition", as_dict=True, include_key=False).items():
            _write_site(partition_passes.lazy(), site, directory / "sites" / f"source-{sources[partition]:03}")


def _generate_interleaved(context: BenchmarkContext, directory: Path) -> None:
    """Partitions the checkpoints of the medium dataset over three sites in turn, so that nearly every trip crosses."""
    sites = context.list_sites(MEDIUM)
    positions = pl.concat(pl.read_csv(site / "checkpoints.csv", infer_schema=False) for site in sites).unique()
    passes = pl.concat(map(_scan_passes, sites)).with_columns(partition=pl.col("JGDD").rank("dense") % 3).collect()
    for (partition,), partition_passes in passes.partition_by("partition", as_dict=True, include_key=False).items():
        site = directory / "sites" / f"site-{partition}"
        site.mkdir(parents=True)
        positions.write_csv(site / "checkpoints.csv")
        partition_passes.sort("JGSJ", maintain_order=True).write_csv(site / "passes.csv")


LONG = Dataset("long", _generate_long)
TINY = Dataset("tiny", _generate_tiny)
INTERLEAVED = Dataset("interleaved", _generate_interleaved)
MANY_SITES = Dataset("dealt", _generate_many_sites)
