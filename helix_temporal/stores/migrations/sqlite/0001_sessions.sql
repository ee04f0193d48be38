CREATE TABLE helix_sessions (
    key TEXT PRIMARY KEY,
    revision TEXT NOT NULL,
    app TEXT NOT NULL,
    agent TEXT NOT NULL,
    status TEXT NOT NULL,
    position TEXT NOT NULL UNIQUE,
    updated_at INTEGER NOT NULL,
    due_at INTEGER,
    owner TEXT NOT NULL,
    record BLOB NOT NULL
);
CREATE INDEX helix_sessions_by_status ON helix_sessions (status, position);
CREATE INDEX helix_sessions_by_owner ON helix_sessions (owner, position);
CREATE INDEX helix_sessions_due ON helix_sessions (app, due_at) WHERE due_at IS NOT NULL;

CREATE TABLE helix_entries (
    key TEXT NOT NULL,
    log TEXT NOT NULL,
    position INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (key, log, position)
);

CREATE TABLE helix_records (
    key TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (key, kind, name)
);

CREATE TABLE helix_values (name TEXT PRIMARY KEY, data BLOB NOT NULL);

CREATE TABLE helix_wakes (count INTEGER NOT NULL);
INSERT INTO helix_wakes VALUES (0);

CREATE TABLE helix_deltas (
    key TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    position INTEGER NOT NULL,
    written_at INTEGER NOT NULL DEFAULT (strftime('%s')),
    data BLOB NOT NULL,
    PRIMARY KEY (key, attempt, position)
);
