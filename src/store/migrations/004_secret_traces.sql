-- Recognise the secrets that a session's agent was given, for commands that no longer have them.
CREATE TABLE traces (
    session_id TEXT NOT NULL,
    data       TEXT NOT NULL,       -- JSON
    PRIMARY KEY (session_id, data)
) STRICT, WITHOUT ROWID;
