//! Detects that a database file was deleted or replaced while it is open.
//!
//! SQLite goes on committing to the unlinked file, and those commits vanish when it is closed.

use std::path::{Path, PathBuf};

use crate::{Error, ErrorKind, Result};

/// A path, and the file that it named when the guard was made.
#[derive(Clone)]
pub(super) struct FileGuard {
    pub path: PathBuf,
    pub file_id: FileId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct FileId {
    device: u64,
    pub inode: u64,
}

impl FileGuard {
    /// Returns `None` if there is no such file.
    pub fn new(path: &Path) -> Option<Self> {
        Some(Self { path: path.into(), file_id: get_file_id(path)? })
    }

    pub fn check(&self) -> Result<()> {
        if get_file_id(&self.path) == Some(self.file_id) {
            return Ok(());
        }
        let message = format!("{} was deleted or replaced while in use; restart rowgate", self.path.display());
        Err(Error::new(ErrorKind::Unavailable, message))
    }
}

#[cfg(unix)]
fn get_file_id(path: &Path) -> Option<FileId> {
    use std::os::unix::fs::MetadataExt;
    let metadata = path.metadata().ok()?;
    Some(FileId { device: metadata.dev(), inode: metadata.ino() })
}

/// Windows does not let an open database file be deleted or replaced.
#[cfg(not(unix))]
fn get_file_id(path: &Path) -> Option<FileId> {
    path.exists().then_some(FileId { device: 0, inode: 0 })
}
