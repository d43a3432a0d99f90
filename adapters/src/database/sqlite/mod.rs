//! SQLite, on sqlx. Sets travel as JSON.

mod catalog;
mod connection;
mod dialect;
mod errors;
mod file_guard;
mod reservation;
mod values;

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use sqlx::ConnectOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use tokio::sync::Mutex;

use super::{Connection, Dialect, Driver, Kind, Options, bad_url};
use crate::{Error, ErrorKind, Result};
pub(super) use dialect::SqliteSql;
use file_guard::FileGuard;

pub(super) struct Sqlite {
    options: SqliteConnectOptions,
    create: bool,
    address: String,
    /// Our writers queue here. SQLite's own busy handler sleeps and polls, and can starve one.
    writer: Arc<Mutex<()>>,
    /// The file of the first connection. A file that we may create is a store, and no other may take its place.
    first_file: OnceLock<FileGuard>,
}

impl Sqlite {
    pub fn new(url: &str, options: Options) -> Result<Self> {
        let path = &url["sqlite:".len()..];
        let path = path.strip_prefix("//").unwrap_or(path);
        if path.is_empty() || path == ":memory:" || path.contains('?') {
            return Err(bad_url("it must name just a file, as in sqlite:erp.db"));
        }
        let path = options.directory.join(path);
        let address =
            path.canonicalize().or_else(|_| std::path::absolute(&path)).map_err(bad_url)?.display().to_string();
        let connect = SqliteConnectOptions::new()
            .filename(&path)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(options.idle_limit / 2)
            .row_buffer_size(256)
            .disable_statement_logging();
        Ok(Self {
            options: connect,
            create: options.create,
            address,
            writer: Arc::default(),
            first_file: OnceLock::new(),
        })
    }
}

#[async_trait]
impl Driver for Sqlite {
    fn kind(&self) -> Kind {
        Kind::Sqlite
    }

    fn dialect(&self) -> &'static dyn Dialect {
        &SqliteSql
    }

    fn address(&self) -> &str {
        &self.address
    }

    fn get_file_number(&self) -> Option<u64> {
        self.first_file.get().map(|file| file.file_id.inode)
    }

    async fn connect(&self) -> Result<Box<dyn Connection>> {
        if let Some(file) = self.first_file.get().filter(|_| self.create) {
            file.check()?;
        }
        let path = self.options.get_filename();
        let no_file = || Error::new(ErrorKind::Unavailable, format!("there is no file {}", path.display()));
        let options = match (path.exists(), self.create) {
            (true, _) => self.options.clone(),
            // The journal mode stays with the file, so we choose it only for a file of our own.
            (false, true) => create(path).map(|()| self.options.clone().journal_mode(SqliteJournalMode::Wal))?,
            (false, false) => return Err(no_file()),
        };
        let file = FileGuard::new(&path.canonicalize().map_err(|_| no_file())?).ok_or_else(no_file)?;
        self.first_file.get_or_init(|| file.clone());
        let inner = options.connect().await.map_err(errors::convert)?;
        Ok(Box::new(connection::Session::open(inner, self.writer.clone(), file).await?))
    }
}

/// For its owner alone, since a store holds every message. An empty file is a database.
fn create(path: &std::path::Path) -> Result<()> {
    // Closing a file drops the locks that this process has on it, so it is closed before it gets its name.
    let placed = tempfile::NamedTempFile::new_in(std::path::Path::new(".").join(path).with_file_name(""))
        .and_then(|empty| empty.into_temp_path().persist_noclobber(path).map_err(|failed| failed.error));
    match placed {
        Err(error) if !path.exists() => {
            Err(Error::new(ErrorKind::Unavailable, format!("cannot create {}: {}", path.display(), error.kind())))
        }
        _ => Ok(()),
    }
}
