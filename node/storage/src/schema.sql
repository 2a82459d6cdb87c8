-- Format 1. Times are the site's wall clock, and instants UTC, in milliseconds since 1970.

-- One row.
CREATE TABLE shard (
    -- passes, fixes or planar-fixes.
    kind TEXT NOT NULL,
    -- How times were last read: NULL for a wall clock without a zone.
    zone TEXT,
    -- Such as 2/4, where the shard holds one machine's share of a site.
    part TEXT,
    -- Counts the commits. A file's name carries the revision that wrote it.
    revision INTEGER NOT NULL,
    -- Random, and drawn again whenever records are removed, so that a job can tell.
    edition TEXT NOT NULL,
    -- Random: the key of the hashes in forgotten and source.
    salt TEXT NOT NULL,
    pruned_before INTEGER
) STRICT;

CREATE TABLE ingest (
    revision INTEGER PRIMARY KEY,
    stored INTEGER NOT NULL,
    -- Further copies of the records that it stored.
    duplicates INTEGER NOT NULL
) STRICT;

CREATE TABLE rejection (
    ingest INTEGER NOT NULL REFERENCES ingest,
    reason TEXT NOT NULL,
    rows INTEGER NOT NULL,
    PRIMARY KEY (ingest, reason)
) STRICT;

CREATE TABLE rejected_file (
    -- In rejected/.
    file TEXT PRIMARY KEY,
    -- Of the records that were read with these rows, if there were any.
    first_time INTEGER,
    last_time INTEGER
) STRICT;

CREATE TABLE chunk (
    -- In chunks/.
    file TEXT PRIMARY KEY,
    first_time INTEGER NOT NULL,
    last_time INTEGER NOT NULL,
    first_instant INTEGER NOT NULL,
    last_instant INTEGER NOT NULL,
    lowest_kmh REAL,
    highest_kmh REAL
) STRICT;

-- A chunk's rows are its layers, in order of revision. A job reads those up to the revision that it
-- began at, and so finds the same records after chunks are merged.
CREATE TABLE layer (
    chunk TEXT NOT NULL REFERENCES chunk ON DELETE CASCADE,
    revision INTEGER NOT NULL,
    records INTEGER NOT NULL,
    PRIMARY KEY (chunk, revision)
) STRICT;

-- The checkpoints, directions and colours in the chunks. The key is the name without case or spacing.
CREATE TABLE label (
    kind TEXT NOT NULL CHECK (kind IN ('checkpoint', 'direction', 'colour')),
    key TEXT NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (kind, key)
) STRICT;

CREATE TABLE position (
    -- A key, as in label; the checkpoint need not have a pass yet.
    checkpoint TEXT PRIMARY KEY,
    lon REAL NOT NULL,
    lat REAL NOT NULL
) STRICT;

CREATE TABLE hour (
    -- Hours since 1970.
    hour INTEGER PRIMARY KEY,
    records INTEGER NOT NULL
) STRICT;

-- Ids that were found at many places at once.
CREATE TABLE placeholder (
    vehicle TEXT PRIMARY KEY,
    -- Its passes in chunks written before it was found out. Jobs skip them.
    stored INTEGER NOT NULL
) STRICT;

-- Vehicles that no ingest may store again.
CREATE TABLE forgotten (
    -- Of the normalised id.
    hash TEXT PRIMARY KEY
) STRICT;

-- How far a database or a watched file has been read.
CREATE TABLE source (
    -- Of what names the source, since a file may be named after a vehicle.
    hash TEXT PRIMARY KEY,
    mark TEXT NOT NULL
) STRICT;
