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

-- How each turn ended, without its answer.
CREATE TABLE turns (
    number     INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    session_id TEXT NOT NULL,
    data       TEXT NOT NULL        -- JSON
) STRICT;

CREATE INDEX turns_by_session ON turns (session_id);
