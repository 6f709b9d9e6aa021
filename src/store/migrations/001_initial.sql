-- Times are milliseconds since 1970.

CREATE TABLE providers (
    id           TEXT PRIMARY KEY,
    binary_stamp TEXT,              -- identifies the binary that `version` was read from
    version      TEXT,
    error        TEXT,              -- JSON; NULL if the last start or connection succeeded
    checked_at   INTEGER NOT NULL
) STRICT;

CREATE TABLE runtimes (
    id          TEXT PRIMARY KEY,
    provider_id TEXT NOT NULL,
    mode        TEXT NOT NULL,
    version     TEXT NOT NULL,
    url         TEXT NOT NULL,
    pid         INTEGER,
    host_id     TEXT NOT NULL,
    host_pid    INTEGER NOT NULL,
    pinned      INTEGER NOT NULL,
    started_at  INTEGER NOT NULL
) STRICT;

CREATE TABLE sessions (
    id                  TEXT PRIMARY KEY,
    provider_id         TEXT NOT NULL,
    provider_session_id TEXT NOT NULL,
    workspace_path      TEXT NOT NULL,
    name                TEXT,
    title               TEXT NOT NULL,
    status              TEXT NOT NULL,
    model               TEXT,
    agent               TEXT,
    input_tokens        INTEGER NOT NULL DEFAULT 0,
    output_tokens       INTEGER NOT NULL DEFAULT 0,
    reasoning_tokens    INTEGER NOT NULL DEFAULT 0,
    cache_read_tokens   INTEGER NOT NULL DEFAULT 0,
    cache_write_tokens  INTEGER NOT NULL DEFAULT 0,
    cost_usd            REAL NOT NULL DEFAULT 0,
    inherited           TEXT,       -- JSON; the usage of the turns that a fork copied
    error               TEXT,       -- JSON
    shared_to           TEXT NOT NULL,  -- JSON list of kinds, never a URL
    server              TEXT,       -- the attached server it was last used on
    host_id             TEXT,       -- set while a turn runs
    runtime_id          TEXT,
    created_at          INTEGER NOT NULL,
    updated_at          INTEGER NOT NULL,
    deleted_at          INTEGER,    -- a tombstone
    UNIQUE (provider_session_id, provider_id)
) STRICT;

CREATE INDEX sessions_by_time ON sessions (updated_at) WHERE deleted_at IS NULL;
CREATE INDEX sessions_by_workspace ON sessions (workspace_path, updated_at) WHERE deleted_at IS NULL;
CREATE INDEX sessions_by_name ON sessions (name) WHERE name IS NOT NULL;
CREATE INDEX sessions_by_host ON sessions (host_id) WHERE host_id IS NOT NULL;

CREATE TABLE events (
    id         INTEGER PRIMARY KEY,
    session_id TEXT NOT NULL,
    at         INTEGER NOT NULL,
    data       TEXT NOT NULL        -- JSON
) STRICT;

CREATE INDEX events_by_session ON events (session_id);
