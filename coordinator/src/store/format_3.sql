-- Format 3: erasures by `myrmex forget`. No column holds a readable vehicle id or a pseudonym.

CREATE TABLE erasure (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    operator TEXT NOT NULL,
    reason TEXT NOT NULL,
    submitted TEXT NOT NULL,
    vehicle_count INTEGER NOT NULL,
    -- JSON: the 1-based positions of the ids that no site has matched.
    unmatched TEXT NOT NULL,
    -- The ids, encrypted under the sites' key. Empty once no site is pending.
    sealed_ids BLOB NOT NULL
) STRICT;

CREATE TABLE erasure_site (
    erasure INTEGER NOT NULL REFERENCES erasure,
    name TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('pending', 'confirmed', 'failed')),
    ended TEXT,
    record_count INTEGER NOT NULL DEFAULT 0,
    message TEXT,
    UNIQUE (erasure, name)
) STRICT;

-- The jobs whose results an erasure has deleted.
CREATE TABLE erasure_job (
    erasure INTEGER NOT NULL REFERENCES erasure,
    job INTEGER NOT NULL REFERENCES job,
    UNIQUE (erasure, job)
) STRICT;
