//! [`Connection::try_reserve`](crate::database::Connection::try_reserve) with a lock file beside the database.
//!
//! The file holds the id of the owner. Each session of that owner holds a shared lock on it.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use crate::database::Reservation;

/// Returns the locked file, or `None` if another owner has it.
pub(super) fn try_reserve(database: &Path, reservation: Reservation) -> io::Result<Option<File>> {
    let mut path = database.as_os_str().to_owned();
    path.push(format!("-rowgate-{:08x}.lock", reservation.resource));
    let mut file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    let owner = format!("{:08x}\n", reservation.owner);
    match file.try_lock() {
        Ok(()) => {
            file.write_all(owner.as_bytes())?;
            file.unlock()?;
        }
        Err(TryLockError::WouldBlock) => {}
        Err(TryLockError::Error(error)) => return Err(error),
    }
    file.lock_shared()?;
    let mut current_owner = String::new();
    file.rewind()?;
    file.read_to_string(&mut current_owner)?;
    Ok((current_owner == owner).then_some(file))
}
