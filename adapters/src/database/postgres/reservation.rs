//! [`Connection::try_reserve`] with a shared advisory lock on the pair of resource and owner.

use crate::Result;
use crate::database::catalog::ask;
use crate::database::{Connection, Reservation};

pub(super) async fn try_reserve(session: &mut dyn Connection, reservation: Reservation) -> Result<bool> {
    let Reservation { resource, owner } = reservation;
    // The lock comes first, so that of two owners that arrive together at least one sees the other.
    session.script(&format!("SELECT pg_advisory_lock_shared({resource}, {owner})")).await?;
    let other_owners = format!(
        "SELECT 1 FROM pg_locks l JOIN pg_database d ON d.oid = l.database AND d.datname = current_database() \
         WHERE l.locktype = 'advisory' AND l.objsubid = 2 AND l.classid = {resource} AND l.objid <> {owner}"
    );
    if ask(session, &other_owners, &[]).await?.is_empty() {
        return Ok(true);
    }
    session.script(&format!("SELECT pg_advisory_unlock_shared({resource}, {owner})")).await?;
    Ok(false)
}
