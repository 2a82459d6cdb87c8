"""Write a synthetic province of checkpoint passes, with the groups planted in it.

    python3 -m tests.benchmark.generators.province OUT [--size small|medium|large] [--seed N]

OUT/sites/<site>/ holds passes.csv (the six columns of the MCR-ACA paper) and
checkpoints.csv. OUT/truth/ holds the ground truth for scorers/score.py. Each city has two
sites whose cameras interleave, so one trip leaves evidence at both. Changing --days
keeps the vehicles and habits but not the passes: to hold a week out, split one long dataset.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from datetime import date
from pathlib import Path

from .config import SIZES
from .dataset import write_dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--size", choices=SIZES, default="small", help="about 1, 10 or 100 million passes")
    parser.add_argument("--seed", type=int, default=1)
    overrides: dict[str, Callable[[str], object]] = {
        "cities": int,
        "side": int,
        "vehicles": int,
        "planted": int,
        "days": int,
        "start": date.fromisoformat,
        "coverage": float,
        "missed": float,
        "misread": float,
    }
    for name, parse_value in overrides.items():
        parser.add_argument(f"--{name}", type=parse_value)
    args = parser.parse_args()
    if args.out.exists():
        parser.error(f"{args.out} already exists")
    config = replace(
        SIZES[args.size], **{name: value for name in overrides if (value := getattr(args, name)) is not None}
    )
    print(f"{write_dataset(config, args.seed, args.out):,} passes in {args.out}")


if __name__ == "__main__":
    main()
