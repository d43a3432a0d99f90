//! SQLite's result codes as error kinds.

use crate::{Error, ErrorKind};

pub(super) fn convert(error: sqlx::Error) -> Error {
    let Some(database) = error.as_database_error() else {
        return Error::new(ErrorKind::Unavailable, error);
    };
    let code: i32 = database.code().and_then(|code| code.parse().ok()).unwrap_or_default();
    let message = database.message();
    let about_the_statement = ["no such ", "syntax error", "has no column"];
    let kind = match (code & 0xff, code) {
        (_, 1555 | 2067) => ErrorKind::Duplicate,
        (5 | 6, _) => ErrorKind::Busy,
        // One code covers both a bad statement and a function that fails on a value.
        (1, _) if about_the_statement.iter().any(|words| message.contains(words)) => ErrorKind::Invalid,
        (1 | 18 | 19 | 20, _) => ErrorKind::Rejected,
        _ => ErrorKind::Unavailable,
    };
    // A constraint can ask for the whole transaction to roll back, so only these are sure.
    Error::new(kind, format!("{message} (SQLite code {code})"))
        .usable_if(matches!(kind, ErrorKind::Busy | ErrorKind::Invalid))
}
