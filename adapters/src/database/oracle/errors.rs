//! ORA codes as error kinds.

use crate::{Error, ErrorKind};

/// "Cannot locate an Oracle Client library".
const NO_CLIENT: i32 = 1047;

pub(super) fn convert(error: oracle::Error) -> Error {
    let kind = match (error.oci_code(), error.dpi_code()) {
        (Some(code), _) => kind_of(code),
        (_, Some(1067)) => ErrorKind::Timeout,
        (_, Some(1010 | 1080)) => ErrorKind::Unavailable,
        _ => ErrorKind::Rejected,
    };
    let message = error.db_error().map_or_else(|| error.to_string(), |error| error.message().into());
    let lines: Vec<_> = message.lines().filter(|line| !line.starts_with("Help:")).collect();
    // A failed statement is rolled back alone, but rows of an array before the bad one are not.
    Error::new(kind, lines.join(" "))
}

fn kind_of(code: i32) -> ErrorKind {
    match code {
        1 => ErrorKind::Duplicate,
        // A lock; a snapshot that is older than its table's definition, or than the undo.
        51 | 54 | 1591 | 4021 | 30006 | 1466 | 1555 | 8103 => ErrorKind::Busy,
        // A deadlock or a conflict; a package that was recompiled under the session.
        60 | 2049 | 4020 | 8177 | 4061 | 4065 | 4068 => ErrorKind::Deadlock,
        1013 | 3156 => ErrorKind::Timeout,
        // The session, the instance, the network, memory and space.
        18..=20
        | 28
        | 31
        | 257
        | 601..=604
        | 1000
        | 1012
        | 1014
        | 1033..=1035
        | 1089..=1092
        | 1536
        | 1650..=1659
        | 1683
        | 1688
        | 1691
        | 1692
        | 2396
        | 3113
        | 3114
        | 3135
        | 4030
        | 4031
        | 4036
        | 7445
        | 12150..=12699
        | 16000
        | 376
        | 1114..=1116
        | 1628
        | 1631
        | 1632
        | 1693
        | 1694
        | 2068
        | 3106
        | 3137
        | 28860..=28865
        | 25400..=25409
        | 27100..=27102
        | 28547
        | 30036 => ErrorKind::Unavailable,
        // Syntax, a missing name, a grant, PL/SQL that does not compile.
        900..=999 | 1006 | 1008 | 1031 | 1036 | 1502 | 4063 | 4098 | 6508 | 6550 | 41900 => ErrorKind::Invalid,
        _ => ErrorKind::Rejected,
    }
}

pub(super) fn at_login(error: oracle::Error, uses_tls: bool) -> Error {
    if error.dpi_code() == Some(NO_CLIENT) {
        let advice = "Oracle Instant Client was not found. Install its Basic or Basic Light package, \
            and put its folder on the library path (LD_LIBRARY_PATH, or PATH on Windows)";
        return Error::new(ErrorKind::Unavailable, advice);
    }
    let advice = if uses_tls { "; the connection needs TLS, unless the URL says tls=false" } else { "" };
    let kind = match error.oci_code() {
        Some(1005 | 1017 | 1045 | 28000 | 28001) => ErrorKind::LoginRefused,
        Some(18 | 20 | 2391 | 12516 | 12519 | 12520) => ErrorKind::ConnectionLimit,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, format!("{}{advice}", convert(error)))
}

pub(super) fn panicked(error: tokio::task::JoinError) -> Error {
    Error::new(ErrorKind::Unavailable, error)
}
