"""The experiments of APDS on T-Drive, compared with the paper's results."""

from collections.abc import Iterator

import polars as pl

from .. import jobs, quality_metrics
from ..context import BenchmarkContext
from ..fix_datasets import PARTITIONED_TAXIS, TDRIVE
from ..measure import Measurement
from ..tables import Row, define_part, format_bytes

THIRD_OF_FEBRUARY = "--from 2008-02-03 --to 2008-02-04"

# The table and group, the hour, ε, and the paper's segments, clusters, clusters over five and OSim.
CLUSTERINGS = (
    ("2 A", "2008-02-04T15", 500, ("4,076", "1,357", "351", "–")),
    ("2 A", "2008-02-04T15", 800, ("4,076", "477", "218", "–")),
    ("2 A", "2008-02-04T15", 1000, ("4,076", "261", "92", "–")),
    ("3 A", "2008-02-05T18", 800, ("4,030", "641", "204", "0.670")),
    ("3 B", "2008-02-05T18", 1000, ("4,030", "397", "111", "0.657")),
    ("3 C", "2008-02-07T18", 800, ("2,407", "296", "96", "0.442")),
    ("3 D", "2008-02-07T18", 1000, ("2,407", "174", "43", "0.229")),
)

# The group, our options, and the paper's largest pattern.
PATTERNS = (
    ("A", "--slot 7d --slot-origin 2008-02-02", "1/1"),
    ("B", "--slot 1d", "3/7: 2 to 4 February"),
    ("C", f"--slot 1h {THIRD_OF_FEBRUARY}", "12/24: 10:00 to 21:00"),
    ("D", f"--slot 10min {THIRD_OF_FEBRUARY}", "66/144: 10:50 to 21:40"),
)


def _format_window_options(hour: str, eps: int) -> str:
    return f"--eps {eps}m --from {hour}:00 --to {hour}:10"


def _run_on_one_site(context: BenchmarkContext, command_line: str) -> Measurement:
    return jobs.run_stage(context, command_line, [context.prepare_dataset(TDRIVE)])


@define_part(
    "apds-segments", "Table | Ten minutes from | ε: | Segments: | Clusters: | With more than five: | OSim:", TDRIVE
)
def measure_segments(context: BenchmarkContext) -> Iterator[Row]:
    for table, hour, eps, published in CLUSTERINGS:
        job = _run_on_one_site(context, f"segments {_format_window_options(hour, eps)}")
        measured = [f"{job.get_metric(name):,}" for name in ("segments", "clusters", "clusters_over_five")]
        pairs = zip(published, [*measured, f"{job.get_metric('osim'):.3f}"], strict=True)
        yield [table, f"{hour}:00", eps, *map(" / ".join, pairs)]


@define_part(
    "apds-dealt",
    "Options | Segments: | Clusters, one site: | Four sites: | OSim, one site: | Four sites: | Sent:",
    PARTITIONED_TAXIS,
)
def measure_partitioned(context: BenchmarkContext) -> Iterator[Row]:
    for options in (_format_window_options("2008-02-04T15", 800), THIRD_OF_FEBRUARY, "--slot 10min", ""):
        one_site = _run_on_one_site(context, f"segments {options}")
        four_sites = jobs.run_once(context, f"segments {options}", PARTITIONED_TAXIS)
        clusters = [run.get_metric("clusters") for run in (one_site, four_sites)]
        osim = [f"{run.get_metric('osim'):.3f}" for run in (one_site, four_sites)]
        yield [
            f"`{options}`" if options else "none",
            one_site.get_metric("segments"),
            *clusters,
            *osim,
            format_bytes(four_sites.get_bytes_sent()),
        ]


@define_part("apds-periods", "Group | Options | The paper | Ours | Periodic regions:", TDRIVE)
def measure_periods(context: BenchmarkContext) -> Iterator[Row]:
    for group, options, published in PATTERNS:
        job = _run_on_one_site(context, f"periods {options}")
        slots = quality_metrics.read_table(job, "periods").with_columns(pl.col("slot").dt.strftime("%-d %B %H:%M"))
        largest = slots.filter(pattern=1)["slot"]
        measured = f"{len(largest)}/{len(slots)}: {largest[0]} to {largest[-1]}"
        yield [group, f"`{options}`", published, measured, job.get_metric("periodic_regions")]
