//! SQLSTATEs as error kinds. Any error dooms the transaction.

use sqlx::postgres::PgDatabaseError;

use crate::database::ROW_FILTER_REMEDY;
use crate::{Error, ErrorKind};

pub(super) fn convert(error: sqlx::Error) -> Error {
    let Some(database) = error.as_database_error() else {
        return Error::new(ErrorKind::Unavailable, error);
    };
    let code = database.code().unwrap_or_default();
    // The routine's name is the same in every language of the server's messages.
    let routine = database.downcast_ref::<PgDatabaseError>().routine().unwrap_or_default();
    let is_row_filter = routine == "check_enable_rls";
    let remedy = if is_row_filter { format!("; {ROW_FILTER_REMEDY}") } else { String::new() };
    let kind = match (code.get(..2).unwrap_or_default(), code.as_ref()) {
        (_, "23505") => ErrorKind::Duplicate,
        (_, "55P03") => ErrorKind::Busy,
        (_, "57014") => ErrorKind::Timeout,
        ("40", _) => ErrorKind::Deadlock,
        // Extensions raise this for a value that they cannot handle.
        (_, "XX000") => ErrorKind::Rejected,
        // A procedure's own RAISE, or a policy, that refuses this row.
        ("0A" | "42" | "55", _) if ["exec_stmt_raise", "ExecWithCheckOptions"].contains(&routine) => {
            ErrorKind::Rejected
        }
        // Connection, read-only standby, login, database, resources, shutdown, system, internal.
        ("08" | "25" | "28" | "3D" | "53" | "57" | "58" | "XX", _) => ErrorKind::Unavailable,
        ("0A" | "26" | "3F" | "42" | "55", _) => ErrorKind::Invalid,
        _ => ErrorKind::Rejected,
    };
    Error::new(kind, format!("{} (SQLSTATE {code}){remedy}", database.message()))
}

pub(super) fn at_login(error: sqlx::Error) -> Error {
    let kind = match error.as_database_error().and_then(|error| error.code()).as_deref() {
        Some("28000" | "28P01") => ErrorKind::LoginRefused,
        // PgBouncer has one code for all its errors.
        Some("08P01") if error.to_string().contains("authentication failed") => ErrorKind::LoginRefused,
        Some("53300") => ErrorKind::ConnectionLimit,
        _ => ErrorKind::Unavailable,
    };
    let mut error = convert(error);
    if error.message.contains("TLS") || error.message.contains("certificate") {
        error.message += "; name the server's CA with sslrootcert=FILE in the URL, or choose another sslmode";
    }
    Error { kind, ..error }
}
