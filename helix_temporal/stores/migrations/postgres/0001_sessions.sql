CREATE TABLE helix_sessions (
    key text COLLATE "C" PRIMARY KEY,
    revision text NOT NULL,
    app text NOT NULL,
    agent text NOT NULL,
    status text NOT NULL,
    position text COLLATE "C" NOT NULL UNIQUE,
    updated_at bigint NOT NULL,
    due_at bigint,
    owner text NOT NULL,
    record bytea NOT NULL
);
CREATE INDEX helix_sessions_by_status ON helix_sessions (status, position);
CREATE INDEX helix_sessions_by_owner ON helix_sessions (owner, position);
CREATE INDEX helix_sessions_due ON helix_sessions (app, due_at) WHERE due_at IS NOT NULL;

CREATE TABLE helix_entries (
    key text COLLATE "C" NOT NULL,
    log text COLLATE "C" NOT NULL,
    position bigint NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (key, log, position)
);

CREATE TABLE helix_records (
    key text COLLATE "C" NOT NULL,
    kind text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (key, kind, name)
);

CREATE TABLE helix_values (name text COLLATE "C" PRIMARY KEY, data bytea NOT NULL);

-- Deltas needn't survive a crash, so they stay out of the write-ahead log.
CREATE UNLOGGED TABLE helix_deltas (
    key text COLLATE "C" NOT NULL,
    attempt bigint NOT NULL,
    position bigint NOT NULL,
    written_at timestamptz NOT NULL DEFAULT now(),
    data bytea NOT NULL,
    PRIMARY KEY (key, attempt, position)
);
