//! Where OpenCode keeps the user's config and data.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags};

use crate::config::Variables;

pub struct Folders {
    pub config: PathBuf,
    pub cache: PathBuf,
    pub data: PathBuf,
    pub database: PathBuf,
}

impl Folders {
    pub fn new(vars: &Variables) -> Self {
        let var = |name| vars.get(name).map(String::as_str).filter(|value| !value.is_empty());
        let home = Path::new(var("HOME").unwrap_or("/"));
        let xdg = |name, default| home.join(var(name).unwrap_or(default)).join("opencode");
        let data = xdg("XDG_DATA_HOME", ".local/share");
        let database = data.join(var("OPENCODE_DB").unwrap_or("opencode.db"));
        Self {
            config: xdg("XDG_CONFIG_HOME", ".config"),
            cache: xdg("XDG_CACHE_HOME", ".cache"),
            data,
            database,
        }
    }

    pub fn database_has_table(&self, table: &str) -> bool {
        self.open_database().and_then(|database| database.table_exists(None, table)).unwrap_or(false)
    }

    /// OpenCode 2's logins, as JSON texts.
    pub fn stored_credentials(&self) -> Vec<String> {
        let query = "SELECT json_object('id', id, 'active', active, 'login', json(value)) FROM credential ORDER BY id";
        let read = |database: Connection| database.prepare(query)?.query_map([], |row| row.get(0))?.collect();
        self.open_database().and_then(read).unwrap_or_default()
    }

    fn open_database(&self) -> rusqlite::Result<Connection> {
        Connection::open_with_flags(&self.database, OpenFlags::SQLITE_OPEN_READ_ONLY)
    }
}
