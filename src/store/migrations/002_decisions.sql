ALTER TABLE sessions ADD COLUMN worktree TEXT;  -- JSON

-- The policy log.
CREATE TABLE decisions (
    id         INTEGER PRIMARY KEY,
    session_id TEXT NOT NULL,
    data       TEXT NOT NULL        -- JSON
) STRICT;

CREATE INDEX decisions_by_session ON decisions (session_id);

-- What a person allowed for a whole session. A request can hold a secret, so only its digest is kept.
CREATE TABLE grants (
    session_id TEXT NOT NULL,
    digest     TEXT NOT NULL,
    PRIMARY KEY (session_id, digest)
) STRICT, WITHOUT ROWID;
