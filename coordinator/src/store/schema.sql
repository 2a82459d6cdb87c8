-- Format 1. Times are ISO 8601 in UTC.

-- One row. Keys are PKCS #8, and the certificate is DER.
CREATE TABLE authority (
    key BLOB NOT NULL,
    certificate BLOB NOT NULL,
    -- Of the operator that commands on this machine act as.
    local_key BLOB NOT NULL
) STRICT;

CREATE TABLE member (
    name TEXT PRIMARY KEY,
    role TEXT NOT NULL CHECK (role IN ('node', 'relay', 'operator')),
    -- The relay that it attaches to; empty for the coordinator.
    via TEXT NOT NULL,
    invited_by TEXT,
    -- Until it has joined.
    secret BLOB,
    invited_until TEXT,
    -- Once it has: a hash of its public key.
    key TEXT UNIQUE,
    revoked TEXT,
    last_seen TEXT,
    -- JSON: its last MemberStatus.
    presence TEXT
) STRICT;

CREATE TABLE job (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    stage TEXT NOT NULL,
    -- A SubmitRequest, in protobuf.
    request BLOB NOT NULL,
    operator TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('queued', 'running', 'done', 'partial', 'failed', 'cancelled')),
    submitted TEXT NOT NULL,
    started TEXT,
    ended TEXT,
    message TEXT,
    -- JSON: the omitted sites, as a map from name to reason.
    missing TEXT NOT NULL DEFAULT '{}',
    closing TEXT NOT NULL DEFAULT ''
) STRICT;

CREATE INDEX job_by_state ON job (state);

CREATE TABLE round (
    job INTEGER NOT NULL REFERENCES job,
    step INTEGER NOT NULL,
    -- A RoundEntry, in protobuf.
    entry BLOB NOT NULL,
    -- Of the protocol version and the task. Empty for the round in which a job failed.
    digest TEXT NOT NULL,
    PRIMARY KEY (job, step)
) STRICT;

-- The journal of a running job, as it came over the wire. No other release reads it.
CREATE TABLE reply (
    job INTEGER NOT NULL,
    step INTEGER NOT NULL,
    answer BLOB NOT NULL,
    partial BLOB NOT NULL,
    FOREIGN KEY (job, step) REFERENCES round ON DELETE CASCADE
) STRICT;

-- A result's files, in the order of their row ids. Each part is a zstd frame.
CREATE TABLE file (
    job INTEGER NOT NULL REFERENCES job,
    name TEXT NOT NULL,
    part INTEGER NOT NULL,
    packed BLOB NOT NULL,
    UNIQUE (job, name, part)
) STRICT;
