"""`traffic` in DuckDB, with every site's file on one disk. Its tables are the expected ones."""

from pathlib import Path

import duckdb

from . import run_command_line

Database = duckdb.DuckDBPyConnection

TRIP_GAP_SECONDS = 40 * 60

# A file begins with the columns vehicle, time and checkpoint, under any names.
LOAD = """
CREATE TABLE pass AS
SELECT DISTINCT #1 AS vehicle, strptime(#2, ['%Y-%m-%d %H:%M:%S', '%Y%m%d%H%M%S']) AS time, #3 AS checkpoint
FROM read_csv($files, all_varchar = true)
"""

STEPS = f"""
CREATE TABLE step AS
SELECT *, sum((seconds IS NULL OR seconds > {TRIP_GAP_SECONDS})::INT) OVER history AS trip
FROM (SELECT *, lag(checkpoint) OVER history AS previous, epoch(time - lag(time) OVER history) AS seconds FROM pass
      WINDOW history AS (PARTITION BY vehicle ORDER BY time, checkpoint))
WINDOW history AS (PARTITION BY vehicle ORDER BY time, checkpoint)
"""

TABLES = {
    "volumes": "SELECT checkpoint, date_trunc('hour', time) AS slot, count(*) AS passes FROM pass GROUP BY ALL",
    "links": f"""
        SELECT previous AS source, checkpoint AS target, count(*) AS trips,
               quantile_disc(seconds, 0.5) AS median_seconds
        FROM step WHERE seconds <= {TRIP_GAP_SECONDS} AND previous <> checkpoint GROUP BY ALL""",
    "flows": """
        SELECT origin, destination, count(*) AS trips
        FROM (SELECT min((time, checkpoint))[2] AS origin, max((time, checkpoint))[2] AS destination
              FROM step GROUP BY vehicle, trip HAVING count(*) > 1) GROUP BY ALL""",
}


def load_passes(dataset: Path) -> Database:
    database = duckdb.connect(config={"preserve_insertion_order": False})
    database.execute("SET enable_progress_bar = false")
    database.execute(LOAD, {"files": f"{dataset}/sites/*/passes.csv"})
    return database


def write_tables(database: Database, output_directory: Path) -> None:
    database.execute(STEPS)
    for name, query in TABLES.items():
        database.sql(query).write_csv(f"{output_directory}/{name}.csv")


if __name__ == "__main__":
    run_command_line(load_passes, traffic=write_tables)
