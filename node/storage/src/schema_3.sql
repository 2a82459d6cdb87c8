-- Upgrades format 2 to format 3. `catalogue_upgrade.rs` then converts the keys to the current normal forms.

-- 1 if the shard was created in format 1 or 2. Its forgotten ids may then be hashed in the first normal form,
-- which also assigns its rows to parts.
ALTER TABLE shard ADD COLUMN has_legacy_ids INTEGER NOT NULL DEFAULT 1;

-- Times whose records were removed by a quarantine, a lifted prune or a forced rollback. A later ingest may
-- restore them, and then holds records of the ingests before this revision.
CREATE TABLE record_loss (
    revision INTEGER NOT NULL,
    first_time INTEGER NOT NULL,
    last_time INTEGER NOT NULL
) STRICT;

-- Adds the kind class to the table label.
ALTER TABLE label RENAME TO old_label;
CREATE TABLE label (
    kind TEXT NOT NULL CHECK (kind IN ('checkpoint', 'direction', 'colour', 'class')),
    key TEXT NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (kind, key)
) STRICT;
INSERT INTO label SELECT * FROM old_label;
DROP TABLE old_label;
