"""Score a result against the truth that generators/province planted. Prints one JSON object.

    python3 -m tests.benchmark.scorers.score groups|companions|misreads|clones DATASET RESULT.csv

groups      columns group, vehicle. A planted group is found when one reported group holds three
            quarters of it, and at least half of that group shares a habit with it; daily_recall
            is the same for those that commute together. Precision is the share of a reported
            group's pairs, averaged over memberships, that really have a habit in common: three
            junctions passed in the same direction on the same weekday within half an hour.
            Unplanted commuters count too.
companions  columns group, vehicle. Precision and recall over pairs. Every vehicle outside a
            planted convoy drives independently, however often it meets another.
misreads    columns read, vehicle: a plate as read, and the plate that it should have been.
            real_plates counts the reads that are another vehicle's true plate.
clones      column vehicle: a plate that two vehicles carry.
"""

import argparse
import csv
import json
import random
from collections import defaultdict
from collections.abc import Set as AbstractSet
from itertools import combinations
from pathlib import Path

GROUP_SAMPLE_COUNT = 3000
PAIR_SAMPLE_COUNT = 10


def read_rows(path: Path, *columns: str) -> list[tuple[str, ...]]:
    with open(path, newline="", encoding="utf-8") as file:
        return [tuple(row[column] for column in columns) for row in csv.DictReader(file)]


def read_groups(path: Path) -> list[list[str]]:
    groups = defaultdict(set)
    for group, vehicle in read_rows(path, "group", "vehicle"):
        groups[group].add(vehicle)
    return [list(group) for group in sorted({tuple(sorted(group)) for group in groups.values() if len(group) > 1})]


def compute_scores(precision: float, recall: float) -> dict[str, float]:
    f1 = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
    return {"precision": round(precision, 3), "recall": round(recall, 3), "f1": round(f1, 3)}


def compare_sets(
    expected: AbstractSet[tuple[str, ...]], actual: AbstractSet[tuple[str, ...]], reported_count: int
) -> dict[str, float]:
    correct_count = len(expected & actual)
    return compute_scores(correct_count / max(reported_count, 1), correct_count / max(len(expected), 1)) | {
        "reported": reported_count
    }


def score_companions(truth_directory: Path, result_path: Path) -> dict[str, float]:
    expected = {pair for group in read_groups(truth_directory / "companions.csv") for pair in combinations(group, 2)}
    reported = read_groups(result_path)
    actual = {pair for group in reported if len(group) <= 200 for pair in combinations(group, 2)}
    oversized_pair_count = sum(len(group) * (len(group) - 1) // 2 for group in reported if len(group) > 200)
    return compare_sets(expected, actual, len(actual) + oversized_pair_count)


def score_groups(truth_directory: Path, result_path: Path) -> dict[str, float]:
    reported = read_groups(result_path)
    planted = read_groups(truth_directory / "groups.csv")
    rng = random.Random(0)
    if not reported:
        return compute_scores(0, 0) | {"reported": 0}
    groups_by_vehicle = defaultdict(list)
    habits: dict[str, dict[tuple[str, str], list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
    for group in reported:
        for vehicle in group:
            groups_by_vehicle[vehicle].append(group)
    for vehicle, junction, direction, days, second in read_rows(
        truth_directory / "habits.csv", "vehicle", "junction", "direction", "days", "second"
    ):
        habits[vehicle][junction, direction].append((int(days), int(second)))

    def have_common_habit(a: str, b: str) -> bool:
        shared = [0] * 7
        for location in habits[a].keys() & habits[b].keys():
            days = 0
            for days_a, second_a in habits[a][location]:
                for days_b, second_b in habits[b][location]:
                    days |= days_a & days_b * (abs(second_a - second_b) <= 1800)
            shared = [count + (days >> weekday & 1) for weekday, count in enumerate(shared)]
        return max(shared) >= 3

    sample = rng.choices(reported, [len(group) for group in reported], k=GROUP_SAMPLE_COUNT)
    correct_count = sum(have_common_habit(*rng.sample(group, 2)) for group in sample for _ in range(PAIR_SAMPLE_COUNT))

    def matches_group(candidate: list[str], expected: list[str]) -> bool:
        return len(set(expected).intersection(candidate)) >= 0.75 * len(expected) and 2 * sum(
            have_common_habit(expected[0], vehicle) for vehicle in candidate
        ) >= len(candidate)

    def compute_recall(expected_groups: list[list[str]]) -> float:
        return sum(
            any(
                matches_group(candidate, expected)
                for vehicle in expected
                for candidate in groups_by_vehicle.get(vehicle, [])
            )
            for expected in expected_groups
        ) / max(len(expected_groups), 1)

    daily = {
        vehicle for vehicle, kind in read_rows(truth_directory / "companions.csv", "vehicle", "kind") if kind == "daily"
    }
    return compute_scores(correct_count / (GROUP_SAMPLE_COUNT * PAIR_SAMPLE_COUNT), compute_recall(planted)) | {
        "daily_recall": round(
            compute_recall([group for group in read_groups(truth_directory / "companions.csv") if group[0] in daily]), 3
        ),
        "reported": len(reported),
        "largest": max(map(len, reported)),
        "groups_per_vehicle": round(sum(map(len, reported)) / len(groups_by_vehicle), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["groups", "companions", "misreads", "clones"])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("result", type=Path)
    args = parser.parse_args()
    truth_directory = args.dataset / "truth"
    if args.job in ("misreads", "clones"):
        columns = ("read", "vehicle") if args.job == "misreads" else ("vehicle",)
        actual = set(read_rows(args.result, *columns))
        score = compare_sets(set(read_rows(truth_directory / f"{args.job}.csv", *columns)), actual, len(actual))
        if args.job == "misreads":
            score["real_plates"] = len(
                {(read,) for read, _ in actual} & set(read_rows(truth_directory / "vehicles.csv", "vehicle"))
            )
    else:
        score = (score_groups if args.job == "groups" else score_companions)(truth_directory, args.result)
    print(json.dumps(score))


if __name__ == "__main__":
    main()
