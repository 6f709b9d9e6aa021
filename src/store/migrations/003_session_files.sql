-- The files that agents keep their sessions in, as they were at the last sync.
CREATE TABLE session_files (
    provider_id TEXT NOT NULL,
    path        TEXT NOT NULL,
    stamp       TEXT NOT NULL,
    native_id   TEXT,               -- NULL if it holds no session to list
    PRIMARY KEY (provider_id, path)
) STRICT, WITHOUT ROWID;
