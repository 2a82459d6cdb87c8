"""Measures Myrmex against its baselines, and prints the tables of docs/benchmark.md.

Example: python3 -m tests.benchmark --work /tmp/benchmark --seed 7 medium nightly
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

from .context import ROOT, BenchmarkContext
from .parts import LOAD_INDEPENDENT, ON_PUBLIC_DATA, TIMED
from .tables import Part, Row

PART_SETS = {"timed": TIMED, "counted": LOAD_INDEPENDENT, "public": ON_PUBLIC_DATA}
CHOICES: dict[str, tuple[Part, ...]] = {
    **PART_SETS,
    **{part.name: (part,) for parts in PART_SETS.values() for part in parts},
}


def parse_directory(text: str) -> Path:
    return Path(text).resolve()


def parse_named_directory(text: str) -> tuple[str, Path]:
    name, path = text.split("=", 1)
    return name, parse_directory(path)


def parse_arguments() -> argparse.Namespace:
    sets = "\n".join(f"{name}: {', '.join(part.name for part in parts)}" for name, parts in PART_SETS.items())
    parser = argparse.ArgumentParser(
        "python3 -m tests.benchmark", description=__doc__, epilog=sets, formatter_class=argparse.RawTextHelpFormatter
    )
    add_option = parser.add_argument
    add_option("parts", nargs="*", default=["timed"], metavar="PART", help="parts, or sets of them [default: timed]")
    add_option("--work", type=parse_directory, required=True, help="directory for the cached inputs and the tables")
    add_option("--seed", type=int, default=1, help="random seed of all simulated inputs")
    add_option(
        "--programs", type=parse_directory, default=ROOT / "target/release", help="directory of myrmex and myrmex-node"
    )
    add_option(
        "--input",
        type=parse_named_directory,
        action="append",
        default=[],
        metavar="NAME=DIR",
        help="use an existing input",
    )
    add_option("--runs", type=int, default=3, help="maximum number of runs of each program")
    add_option("--chromium", default=shutil.which("chromium"), help="the browser that opens the report")
    add_option("--prepare", action="store_true", help="only generate the inputs")
    add_mode = parser.add_mutually_exclusive_group().add_argument
    add_mode("--trial", action="store_true", help="shrink the inputs, to try the benchmark itself")
    add_mode("--write", action="store_true", help="put the tables into the docs")
    args = parser.parse_args()
    if unknown := [name for name in args.parts if name not in CHOICES]:
        parser.error(f"there is no part named {unknown[0]}")
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    required_paths = [path for _, path in args.input]
    for path in required_paths + ([] if args.prepare else [args.programs / "myrmex", args.programs / "myrmex-node"]):
        if not path.exists():
            parser.error(f"{path} is missing")
    return args


def format_caption(context: BenchmarkContext, part: Part) -> str:
    """Returns a table caption that names the seed and the datasets that `--input` provided."""
    if not part.datasets or part in ON_PUBLIC_DATA:
        return ""
    provided_note = "".join(
        f"; `{dataset.name}` was made earlier" for dataset in part.datasets if dataset.name in context.provided_datasets
    )
    return f"\nPart `{part.name}`, seed {context.seed}{provided_note}.\n"


def measure_part(context: BenchmarkContext, part: Part, *, write: bool) -> None:
    table_path = context.work_directory / "tables" / f"{part.name}.md"
    started = time.monotonic()
    table_path.parent.mkdir(exist_ok=True)
    rows: list[Row] = []
    try:
        for row in part.measure_rows(context):
            rows.append(row)
            table_path.write_text(part.render_table(rows) + format_caption(context, part))
    finally:
        print(f"## {part.name} ({time.monotonic() - started:.0f} s)\n\n{part.render_table(rows)}", flush=True)
    if write:
        part.write_into_docs(table_path.read_text())


def main() -> None:
    args = parse_arguments()
    parts = list(dict.fromkeys(part for name in args.parts for part in CHOICES[name]))
    args.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.work, prefix="scratch-") as scratch:
        context = BenchmarkContext(
            program_directory=args.programs,
            work_directory=args.work,
            scratch_directory=Path(scratch),
            seed=args.seed,
            run_count=args.runs,
            is_trial=args.trial,
            chromium=args.chromium,
            provided_datasets=dict(args.input),
        )
        for part in parts:
            try:
                for dataset in part.datasets:
                    context.prepare_dataset(dataset)
                if not args.prepare:
                    # Files that are still being written out would slow the next part.
                    os.sync()
                    measure_part(context, part, write=args.write)
            except Exception:  # noqa: BLE001
                traceback.print_exc()
                context.failures.append(part.name)
    if context.failures:
        sys.exit(f"failed: {'; '.join(context.failures)}")


main()
