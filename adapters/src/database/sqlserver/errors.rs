//! SQL Server's error numbers as error kinds.

use tiberius::error::Error as DriverError;

use crate::{Error, ErrorKind};

pub(super) fn convert(error: DriverError) -> Error {
    let server = match error {
        DriverError::Server(server) => server,
        DriverError::Utf8 | DriverError::Utf16 | DriverError::Encoding(_) => {
            return Error::new(ErrorKind::Rejected, format!("a value is not valid text ({error})"));
        }
        DriverError::Protocol(what) if what.contains("invalid UTF-16") => return Error::new(ErrorKind::Rejected, what),
        _ => return Error::new(ErrorKind::Unavailable, error),
    };
    let kind = match (server.code(), server.class()) {
        (2601 | 2627, _) => ErrorKind::Duplicate,
        (1222, _) => ErrorKind::Busy,
        // A deadlock; a scan or a snapshot that met a change of the data or the schema.
        (601 | 1205 | 3960 | 3961 | 41301 | 41302 | 41305 | 41325, _) => ErrorKind::Deadlock,
        // Raised by the user's own SQL, whatever its severity. Babelfish's own are far above.
        (50_000..=1_000_000, _) => ErrorKind::Rejected,
        // Unavailable or read-only database, shutdown, login, and Azure's passing faults.
        (596 | 921..=927 | 942 | 976 | 978 | 983 | 3906 | 4060 | 4221 | 6005 | 10928 | 10929 | 18456, _)
        | (3952 | 3958 | 7303 | 7399 | 40143 | 40197 | 40501 | 40540 | 40613 | 49918..=49920, _)
        | (_, 17..) => ErrorKind::Unavailable,
        // Syntax, a missing name or argument, a grant, a clash of types or collations, an impossible plan.
        (
            201 | 207..=209 | 229 | 230 | 262 | 297 | 300 | 468 | 916 | 1088 | 2812 | 3701 | 4104 | 4121 | 8144 | 8145,
            _,
        )
        | (206 | 257 | 402 | 544 | 651 | 1934 | 4413 | 8622, _)
        | (_, 15) => ErrorKind::Invalid,
        _ if server.message().ends_with("does not exist") => ErrorKind::Invalid,
        _ => ErrorKind::Rejected,
    };
    Error::new(kind, format!("{} (SQL Server error {})", server.message(), server.code()))
}

pub(super) fn at_login(error: DriverError) -> Error {
    let kind = match error.code() {
        Some(18452 | 18456 | 18470 | 18486..=18488) => ErrorKind::LoginRefused,
        // A logon trigger, which is how a DBA limits a login's connections; the server's and Azure's limits.
        Some(17892 | 17809 | 10928) => ErrorKind::ConnectionLimit,
        _ => ErrorKind::Unavailable,
    };
    let mut error = convert(error);
    if error.message.contains("TLS") || error.message.contains("certificate") {
        error.message += "; name the server's CA with ca=FILE in the URL, or set trustServerCertificate=true";
    }
    Error { kind, ..error }
}
