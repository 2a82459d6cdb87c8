"""What the default policy costs in quality: a cluster against `run`, which suppresses nothing."""

import json
from collections.abc import Iterator
from pathlib import Path

import polars as pl
from blake3 import blake3

from .. import cluster, jobs, quality_metrics
from ..context import BenchmarkContext, Dataset
from ..measure import Measurement
from ..pass_datasets import DENSE, MEDIUM, NOISY
from ..tables import Row, define_part

STAGE_BY_TABLE = {"groups": "groups", "companions": "companions", "clones": "plates", "misreads": "plates"}
MIN_GROUP_SIZE = 3


def map_pseudonyms(shards: list[Path], key_path: Path, job: Measurement) -> dict[str, str]:
    """Returns the plate of each pseudonym of `job`, as a holder of the key can compute it."""
    epoch = json.loads((job.output_directory / "summary.json").read_text())["pseudonym_epoch"]
    key_material = bytes.fromhex(key_path.read_text()) + epoch.to_bytes(4, "little")
    key = blake3(key_material, derive_key_context="myrmex pseudonym epoch").digest()
    chunks = [chunk for shard in shards for chunk in (shard / "chunks").iterdir()]
    plates = pl.scan_parquet(chunks).select("vehicle").unique().collect()["vehicle"]
    return {f"v{blake3(plate.encode(), key=key).digest(8)[::-1].hex()}": plate for plate in plates}


def compute_f1(
    context: BenchmarkContext, dataset: Dataset, name: str, job: Measurement, plates: dict[str, str]
) -> float:
    table = pl.read_csv(job.output_directory / f"{name}.csv", infer_schema=False)
    table = table.with_columns(pl.col("^(vehicle|read)$").replace(plates))
    if name == "groups":
        table = table.filter(pl.len().over("group") >= MIN_GROUP_SIZE)
    directory = context.create_temp_directory()
    table.write_csv(directory / f"{name}.csv")
    return quality_metrics.score_table(context, name, dataset, directory)["f1"]


@define_part("policy", "World | Table | F1 of `run`: | F1 on a cluster: | Difference:", MEDIUM, DENSE, NOISY)
def measure_policy(context: BenchmarkContext) -> Iterator[Row]:
    for dataset in (MEDIUM, DENSE, NOISY):
        with jobs.copy_cold_shards(context, dataset) as shards, cluster.start_cluster(context, shards) as running:
            submitted = {stage: running.submit_job(stage) for stage in dict.fromkeys(STAGE_BY_TABLE.values())}
            for name, stage in STAGE_BY_TABLE.items():
                plates = map_pseudonyms(shards, running.key_path, submitted[stage])
                cluster_f1 = compute_f1(context, dataset, name, submitted[stage], plates)
                local_f1 = compute_f1(context, dataset, name, jobs.run_once(context, stage, dataset), {})
                yield [dataset.name, name, f"{local_f1:.3f}", f"{cluster_f1:.3f}", f"{cluster_f1 - local_f1:+.3f}"]
