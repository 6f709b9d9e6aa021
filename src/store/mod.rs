//! The SQLite index: what ran, where and how it ended. It holds no transcript.

mod changes;
mod columns;
mod decisions;
mod hosts;
mod runtimes;
mod sessions;
mod sync;
mod timeline;
mod traces;
mod turns;

use std::{
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    time::Duration,
};

pub use changes::Changes;
pub use hosts::Hosts;
pub use runtimes::Health;
use rusqlite::{Connection, Transaction, TransactionBehavior, functions::FunctionFlags};
pub use sessions::Filter;
pub use sync::{Found, Synced};
pub use timeline::{Moment, Timed};
pub use turns::TurnRecord;

use crate::{
    config::files,
    model::{Code, Error, Result},
};

const MIGRATIONS: &[&str] = &[
    include_str!("migrations/001_initial.sql"),
    include_str!("migrations/002_approvals_and_turns.sql"),
    include_str!("migrations/003_session_files.sql"),
    include_str!("migrations/004_secret_traces.sql"),
];
/// "APXY"
const APPLICATION_ID: i32 = 0x4150_5859;

pub struct Index {
    path: PathBuf,
    inode: u64,
    pub hosts: Hosts,
    connection: Mutex<Connection>,
    end_leftovers: fn(&Path),
    overdue: Mutex<Vec<Write>>,
}

type Write = Box<dyn Fn(&Transaction) -> rusqlite::Result<()> + Send>;

impl Index {
    /// Opens the index, creating or migrating it if need be. A process must open it only once.
    /// `end_leftovers` gets the hosts' folder whenever a host is found dead.
    pub fn open(path: &Path, end_leftovers: fn(&Path)) -> Result<Self> {
        let inode = Self::check_file(path)?;
        let connection = Connection::open(path).map_err(|error| storage_error(path, &error))?;
        let index = Self {
            path: path.into(),
            inode,
            hosts: Hosts::beside(path),
            connection: connection.into(),
            end_leftovers,
            overdue: Mutex::default(),
        };
        index.with(|connection| {
            connection.busy_timeout(Duration::from_secs(10))?;
            // SQLite's own `lower` knows only ASCII.
            connection.create_scalar_function("holds", 2, FunctionFlags::SQLITE_UTF8, |call| {
                let [text, part] =
                    [0, 1].map(|at| call.get_raw(at).as_str().unwrap_or_default().to_lowercase());
                Ok(text.contains(&part))
            })?;
            connection.pragma_update(None, "synchronous", "NORMAL")
        })?;
        if index.format()? < MIGRATIONS.len() {
            let lock = files::lock_file(&index.hosts.file("migration", "lock"));
            let _only_migrator =
                lock.and_then(|lock| lock.lock().map(|()| lock)).map_err(|error| unusable(path, &error))?;
            index.migrate()?;
        }
        Ok(index)
    }

    /// Creates the file if need be, checks its head and returns its inode. SQLite would create it
    /// readable by all, and overlook a damaged head while its log is in use. Closing the file drops
    /// this process's SQLite locks, so this must not be called once the index is open.
    pub fn check_file(path: &Path) -> Result<u64> {
        let mut head = Vec::new();
        let read = files::lock_file(path).and_then(|file| {
            std::fs::File::open(path)?.take(16).read_to_end(&mut head)?;
            file.metadata()
        });
        let inode = read.map_err(|error| unusable(path, &error))?.ino();
        if head.is_empty() || head == b"SQLite format 3\0" {
            Ok(inode)
        } else {
            Err(damaged(path, &"it is not an SQLite database"))
        }
    }

    /// How many migrations the file has had.
    fn format(&self) -> Result<usize> {
        let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) \
            FROM pragma_application_id, pragma_user_version";
        let (application, version, objects): (i32, u32, u32) =
            self.with(|connection| connection.prepare_cached(query)?.query_row([], |row| row.try_into()))?;
        if version as usize > MIGRATIONS.len() {
            return Err(Error::new(
                Code::Storage,
                format!(
                    "The index {} has format {version}, which is newer than this agentproxy.",
                    self.path.display()
                ),
                "Upgrade agentproxy, or set `storage.path` to another file. The index was not changed.",
            ));
        }
        if application != APPLICATION_ID && objects > 0 {
            return Err(damaged(&self.path, &"it is another program's database"));
        }
        Ok(version as usize)
    }

    fn migrate(&self) -> Result<()> {
        let done = self.format()?;
        self.with(|connection| connection.pragma_update(None, "journal_mode", "WAL"))?;
        self.write(|transaction| {
            MIGRATIONS[done..].iter().try_for_each(|migration| transaction.execute_batch(migration))?;
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
            transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)
        })
    }

    /// False once a newer agentproxy has migrated it.
    pub fn is_current(&self) -> bool {
        self.format().is_ok()
    }

    /// False once the file has been removed or replaced.
    pub fn is_in_place(&self) -> bool {
        self.path.metadata().is_ok_and(|file| file.ino() == self.inode)
    }

    /// The first write starts SQLite's log and waits for the disk. This one changes nothing.
    pub fn prepare(&self) {
        let _ = self.with(|db| db.pragma_update(None, "application_id", APPLICATION_ID));
    }

    /// Reads every page.
    pub fn verify(&self) -> Result<()> {
        let verdict: String = self.with(|db| db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0)))?;
        if verdict == "ok" { Ok(()) } else { Err(damaged(&self.path, &verdict)) }
    }

    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        let mut connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        work(&mut connection).map_err(|error| storage_error(&self.path, &error))
    }

    fn write<T>(&self, work: impl FnOnce(&Transaction) -> rusqlite::Result<T>) -> Result<T> {
        self.with(|connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let value = work(&transaction)?;
            transaction.commit().map(|()| value)
        })
    }

    /// For a write that ends a claim. If it fails, as on a full disk, `catch_up` tries it again.
    fn write_in_the_end(
        &self,
        work: impl Fn(&Transaction) -> rusqlite::Result<()> + Send + 'static,
    ) -> Result<()> {
        let written = self.write(&work);
        written
            .inspect_err(|_| self.overdue.lock().unwrap_or_else(PoisonError::into_inner).push(Box::new(work)))
    }

    pub fn catch_up(&self) {
        self.overdue.lock().unwrap_or_else(PoisonError::into_inner).retain(|work| self.write(work).is_err());
    }
}

fn storage_error(path: &Path, error: &rusqlite::Error) -> Error {
    use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
    if matches!(error.sqlite_error_code(), Some(DatabaseCorrupt | NotADatabase)) {
        return damaged(path, error);
    }
    unusable(path, error)
}

fn unusable(path: &Path, problem: &dyn std::fmt::Display) -> Error {
    let message = format!("Cannot use the index {}: {problem}", path.display());
    Error::new(
        Code::Storage,
        message,
        "Check its permissions and the free disk space, or set `storage.path` to another place.",
    )
}

fn damaged(path: &Path, problem: &dyn std::fmt::Display) -> Error {
    Error::new(
        Code::Storage,
        format!("The index {} is damaged: {problem}.", path.display()),
        "It was not changed. Move it aside with its -wal and -shm files, or set `storage.path` to another file.",
    )
}
