"""DuckDB on a province's passes, with every site's files on one disk."""

from pathlib import Path

import duckdb
import numpy as np

from . import BAND_METRES, EARTH_RADIUS_METRES, METRES_PER_DEGREE, run_command_line

Database = duckdb.DuckDBPyConnection

CONFUSABLES = ["0ODQ", "1IL", "2Z", "4A", "5S", "6GC", "7T", "8B", "EF", "HMN", "KX", "PR", "UVWY"]
DELTA = 0.8

LOAD = """
CREATE TABLE pass AS
SELECT HPHM AS vehicle, place.id AS place, XSFX AS direction, epoch(strptime(JGSJ, '%Y%m%d%H%M%S'))::BIGINT AS t
FROM read_csv($files, types = {'JGSJ': 'VARCHAR', 'XSFX': 'TINYINT'}) JOIN place ON checkpoint = JGDD
"""

# Fixed half hours of the week instead of clusters, and no checkpoints are merged.
CLASSES = """
SELECT count(*) AS records, avg(t % 604800) AS second, place, direction FROM pass
GROUP BY place, direction, t % 604800 // 1800 HAVING records > 1 ORDER BY records DESC
"""

# A rare spelling that differs in one confusable character from a common one.
MISREADS = """
WITH plate AS (SELECT vehicle, count(*) AS passes, translate(vehicle, $alike, $first) AS shape FROM pass GROUP BY 1)
SELECT rare.vehicle AS read, arg_max(common.vehicle, common.passes) AS vehicle
FROM plate rare JOIN plate common USING (shape)
WHERE common.passes >= 5 * rare.passes AND length(rare.vehicle) = length(common.vehicle)
    AND hamming(rare.vehicle, common.vehicle) = 1
GROUP BY 1
"""

# Faster than 200 km/h between two reads, on three dates.
CLONES = f"""
WITH step AS (
    SELECT vehicle, t, place, t - lag(t) OVER track AS seconds, lag(place) OVER track AS before
    FROM pass WINDOW track AS (PARTITION BY vehicle ORDER BY t)
)
SELECT vehicle FROM step JOIN place a ON a.id = before JOIN place b ON b.id = place
WHERE {METRES_PER_DEGREE} * sqrt((a.lat - b.lat) ** 2 + ((a.lon - b.lon) * cos(radians(a.lat))) ** 2)
    > (seconds + 30) * 200 / 3.6
GROUP BY ALL HAVING count(DISTINCT t // 86400) >= 3
"""

COUNTS = f"""
WITH rowed AS (SELECT *, floor(lat * {METRES_PER_DEGREE} / $cell)::INT AS y FROM place),
cell AS (
    SELECT id, y, floor((lon + 180) * {METRES_PER_DEGREE} / $cell
        * cos((floor((y + 0.5) * $cell / {BAND_METRES}) + 0.5) * {BAND_METRES / EARTH_RADIUS_METRES}))::INT AS x
    FROM rowed
)
SELECT t // 3600 AS slot, y, x, count(DISTINCT vehicle) AS vehicles
FROM pass JOIN cell ON id = place GROUP BY ALL ORDER BY ALL
"""


def load_passes(dataset: Path) -> Database:
    database = duckdb.connect(config={"preserve_insertion_order": False})
    database.execute("SET enable_progress_bar = false")
    database.execute(
        "CREATE TABLE place AS SELECT (row_number() OVER ())::INT AS id, * FROM read_csv($files)",
        {"files": f"{dataset}/sites/*/checkpoints.csv"},
    )
    return database.execute(LOAD, {"files": f"{dataset}/sites/*/passes.csv"})


def find_classes(database: Database, output_directory: Path) -> None:
    database.sql(CLASSES).write_csv(f"{output_directory}/classes.csv")


def check_plates(database: Database, output_directory: Path) -> None:
    parameters = {
        "alike": "".join(CONFUSABLES),
        "first": "".join(characters[0] * len(characters) for characters in CONFUSABLES),
    }
    database.sql(MISREADS, params=parameters).write_csv(f"{output_directory}/misreads.csv")
    database.sql(CLONES).write_csv(f"{output_directory}/clones.csv")


def find_hotspots(database: Database, output_directory: Path) -> None:
    database.sql(COUNTS, params={"cell": 600}).write_csv(f"{output_directory}/hotspots.csv")


def find_periods(database: Database, output_directory: Path) -> None:
    """Finds only the first pattern of slots, and no periods of regions."""
    counts = database.execute(COUNTS, {"cell": 3000}).fetchnumpy()
    slots, slot_indices = np.unique(np.asarray(counts["slot"]), return_inverse=True)
    cells, cell_indices = np.unique(
        np.asarray(counts["y"], np.int64) << 32 | np.asarray(counts["x"]), return_inverse=True
    )
    grid = np.zeros((len(slots), len(cells)), np.int32)
    grid[slot_indices, cell_indices] = counts["vehicles"]
    is_similar = np.array([np.minimum(row, grid).sum(1) >= DELTA * np.maximum(row, grid).sum(1) for row in grid])
    pattern = slots[is_similar[is_similar.sum(1).argmax()]]
    (output_directory / "periods.csv").write_text("pattern,slot\n" + "".join(f"1,{start}\n" for start in pattern))


if __name__ == "__main__":
    run_command_line(
        load_passes, classes=find_classes, plates=check_plates, hotspots=find_hotspots, periods=find_periods
    )
