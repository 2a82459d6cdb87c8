-- Upgrades format 1 to format 2. The added columns are NULL in the rows of format 1.

-- The size and the BLAKE3 hash of the file.
ALTER TABLE chunk ADD COLUMN bytes INTEGER;
ALTER TABLE chunk ADD COLUMN checksum TEXT;

-- ISO 8601, in UTC.
ALTER TABLE ingest ADD COLUMN time TEXT;
-- As in shard.
ALTER TABLE ingest ADD COLUMN zone TEXT;
-- The number of files and databases that it read.
ALTER TABLE ingest ADD COLUMN sources INTEGER;
-- Rows that an earlier ingest had stored.
ALTER TABLE ingest ADD COLUMN already_stored INTEGER;
-- The dates of the records that it read.
ALTER TABLE ingest ADD COLUMN first_time INTEGER;
ALTER TABLE ingest ADD COLUMN last_time INTEGER;

-- The revision of the ingest that rejected the rows.
ALTER TABLE rejected_file ADD COLUMN ingest INTEGER;

-- The files of records that an ingest was the first to read. No name is stored, since a file may be named
-- after a vehicle.
CREATE TABLE ingest_file (
    ingest INTEGER NOT NULL REFERENCES ingest,
    -- The BLAKE3 hash of the file, followed by a hash of the table or query if one was given. For a
    -- database server, the word database.
    checksum TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    -- JSON: the zone and the column mapping that it was read with.
    settings TEXT NOT NULL,
    -- 0 once the shard may lack some of its rows, so that the next ingest of the file lists it too.
    is_complete INTEGER NOT NULL,
    PRIMARY KEY (ingest, checksum, settings)
) STRICT;
