-- Format 2: the owners of reveals, retention, the fetch log, and job numbers after a restore.

-- The hash of the operator's public key, since a name can be revoked and given to another person.
ALTER TABLE job ADD COLUMN operator_key TEXT;
UPDATE job SET operator_key = (SELECT key FROM member WHERE name = job.operator);

-- Whether the job ended under format 1, which had no retention.
ALTER TABLE job ADD COLUMN predates_retention INTEGER NOT NULL DEFAULT 0;
UPDATE job SET predates_retention = 1 WHERE ended IS NOT NULL;

-- When retention deleted the result and the rounds.
ALTER TABLE job ADD COLUMN expired TEXT;

-- One row for each part of a reveal's file that was served. Rows are never deleted.
CREATE TABLE fetch_log (
    job INTEGER NOT NULL REFERENCES job,
    time TEXT NOT NULL,
    operator TEXT NOT NULL,
    file TEXT NOT NULL,
    part INTEGER NOT NULL
) STRICT;

CREATE INDEX fetch_log_by_job ON fetch_log (job);

-- One row for each restore in the history of this store.
CREATE TABLE restore (
    time TEXT NOT NULL,
    -- The lowest number of a job that is submitted afterwards.
    first_job_number INTEGER NOT NULL
) STRICT;
