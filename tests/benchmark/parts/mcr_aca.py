"""The experiments of MCR-ACA on the medium dataset. Its table 4 is the part `wan`."""

from collections.abc import Iterator
from datetime import timedelta

from .. import jobs, quality_metrics
from ..context import BenchmarkContext
from ..pass_datasets import FIRST_DAY, MEDIUM
from ..tables import Row, define_part, format_millions

# The paper's R from 0.004 to 0.008, as fractions of its chosen 0.006; its p0 values, and two distant ones.
RADII = ("0.67", "0.83", "1", "1.17", "1.33")
THRESHOLDS = ("0.1", "0.431", "0.451", "0.9")
DEFAULT_THRESHOLD = "0.441"


def _format_f1(context: BenchmarkContext, command_line: str) -> str:
    job = jobs.run_once(context, command_line, MEDIUM)
    return f"{quality_metrics.score_table(context, 'groups', MEDIUM, job.output_directory)['f1']:.3f}"


@define_part(
    "ant-parameters", "R: | p₀: | Rounds: | Classes: | Abandoned: | Accuracy figure: | F1 of the groups:", MEDIUM
)
def measure_parameters(context: BenchmarkContext) -> Iterator[Row]:
    for radius, threshold in [(value, DEFAULT_THRESHOLD) for value in RADII] + [("1", value) for value in THRESHOLDS]:
        command_line = f"groups --radius {radius} --p0 {threshold}"
        job = jobs.run_once(context, command_line, MEDIUM)
        fractions = [f"{job.get_metric('abandoned') / job.get_record_count():.1%}", f"{job.get_metric('accuracy'):.1%}"]
        yield [
            radius,
            threshold,
            len(job.get_metric("ant_rounds")),
            job.get_metric("classes"),
            *fractions,
            _format_f1(context, command_line),
        ]


@define_part("class-counts", "Weeks: | Passes: | Classes: | Passes in a class: | Abandoned:", MEDIUM)
def measure_class_counts(context: BenchmarkContext) -> Iterator[Row]:
    for weeks in range(1, 5):
        job = jobs.run_once(context, f"classes --to {FIRST_DAY + timedelta(weeks=weeks)}", MEDIUM)
        records = job.get_record_count()
        classes = job.get_metric("classes")
        abandoned = job.get_metric("abandoned")
        yield [
            weeks,
            format_millions(records),
            classes,
            f"{(records - abandoned) / classes:.0f}",
            f"{abandoned / records:.1%}",
        ]


@define_part(
    "ant-rounds", "Options | Round: | Classes: | Put down without a step: | Abandoned: | F1 of the groups:", MEDIUM
)
def measure_rounds(context: BenchmarkContext) -> Iterator[Row]:
    for options in ("--max-rounds 1", "--alpha 2", "--alpha 1", "--alpha 0"):
        command_line = f"groups {options}"
        job = jobs.run_once(context, command_line, MEDIUM)
        all_rounds = job.get_metric("ant_rounds")
        # The first round is the same under all of these options.
        for ant_round in all_rounds[1:] or all_rounds:
            fractions = [
                f"{ant_round[name] / job.get_record_count():.1%}" for name in ("put_down_at_once", "abandoned")
            ]
            yield [
                f"`{options}`",
                ant_round["round"],
                ant_round["classes"],
                *fractions,
                _format_f1(context, command_line) if ant_round is all_rounds[-1] else "",
            ]
