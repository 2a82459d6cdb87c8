"""The same fixes in every format that ingest reads."""

import gzip
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import polars as pl

from . import fix_datasets
from .context import BenchmarkContext, Dataset

FILES = {
    "CSV": "fixes.csv",
    "CSV in gzip": "fixes.csv.gz",
    "CSV in zstd": "fixes.csv.zst",
    "CSV in zip": "fixes.zip",
    "Parquet": "fixes.parquet",
    "JSON Lines": "fixes.jsonl",
    "GeoJSON": "fixes.geojson",
    "GPX": "fixes.gpx",
    "xlsx": "fixes.xlsx",
    "SQLite": "fixes.sqlite",
}


def _generate_formats(context: BenchmarkContext, directory: Path) -> None:
    directory.mkdir()
    paths = {name: directory / file for name, file in FILES.items()}
    typed_fixes = fix_datasets.scan_fixes(context.prepare_dataset(fix_datasets.FEW_VANS)).head(1_000_000).collect()
    fixes = typed_fixes.with_columns(pl.col("time").dt.strftime("%Y-%m-%dT%H:%M:%S"))

    def format_rows(template: str, separator: str, *columns: str) -> str:
        return str(fixes.select(pl.format(template, *columns).str.join(separator)).item())

    fixes.write_csv(paths["CSV"])
    paths["CSV in gzip"].write_bytes(gzip.compress(paths["CSV"].read_bytes(), 6))
    fixes.write_csv(paths["CSV in zstd"], compression="zstd")
    with zipfile.ZipFile(paths["CSV in zip"], "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(paths["CSV"], FILES["CSV"])
    typed_fixes.write_parquet(paths["Parquet"])
    fixes.write_ndjson(paths["JSON Lines"])
    point = pl.struct(type=pl.lit("Point"), coordinates=pl.concat_list("lon", "lat"))
    features = fixes.select(type=pl.lit("Feature"), geometry=point, properties=pl.struct("vehicle", "time"))
    paths["GeoJSON"].write_text(f'{{"type":"FeatureCollection","features":{features.write_json()}}}')
    points = format_rows('<trkpt lat="{}" lon="{}"><time>{}Z</time></trkpt>', "\n", "lat", "lon", "time")
    paths["GPX"].write_text(f'<?xml version="1.0"?>\n<gpx version="1.1"><trk><trkseg>{points}</trkseg></trk></gpx>')
    typed_fixes.write_excel(paths["xlsx"])
    with closing(sqlite3.connect(paths["SQLite"])) as database, database:
        database.execute("CREATE TABLE fixes (vehicle TEXT, time TEXT, lon REAL, lat REAL)")
        database.executemany("INSERT INTO fixes VALUES (?, ?, ?, ?)", fixes.iter_rows())


FORMATS = Dataset("formats", _generate_formats)
