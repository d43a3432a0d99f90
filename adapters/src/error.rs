//! One error type for every database.

/// The result of a database call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed database call: what went wrong, and what became of the transaction.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub fate: Fate,
    /// The vendor's own words and code. Never holds a connection string.
    pub message: String,
}

/// Vendor codes, reduced to what a caller can act on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The server is unreachable, or is out of some resource.
    Unavailable,
    /// The server refuses the user or the password. Further attempts may lock the account.
    LoginRefused,
    /// The server, the database or the user has no connection to spare.
    ConnectionLimit,
    /// The statement outlived its time limit and was cancelled.
    Timeout,
    /// The server broke a deadlock or a serialisation conflict at our expense.
    Deadlock,
    /// Somebody else holds a lock that we would not wait for.
    Busy,
    /// A unique key already has this value.
    Duplicate,
    /// The data is at fault: a constraint, a conversion, an error raised by a procedure.
    Rejected,
    /// The statement or the set-up is at fault, whatever the data: syntax, a missing object, a grant.
    Invalid,
    /// The reply outgrew the caller's limit.
    TooLarge,
}

impl ErrorKind {
    /// Whether no statement at all can be run just now.
    pub fn is_outage(self) -> bool {
        matches!(self, Self::Unavailable | Self::LoginRefused | Self::ConnectionLimit)
    }
}

/// What became of the open transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// Only the statement failed.
    Usable,
    /// Nothing of it will commit; roll back before going on.
    Lost,
    /// The connection failed during the commit. Read before replaying.
    CommitUnknown,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, fate: Fate::Lost, message: message.to_string() }
    }

    pub(crate) fn usable_if(self, usable: bool) -> Self {
        Self { fate: if usable { Fate::Usable } else { self.fate }, ..self }
    }

    /// This error as the answer to a commit: unless the server refused, it may have committed.
    pub fn at_commit(self) -> Self {
        Self { fate: if self.ends_connection() { Fate::CommitUnknown } else { Fate::Lost }, ..self }
    }

    /// Whether the connection may be dead or in mid-reply, and must not be used again.
    pub fn ends_connection(&self) -> bool {
        matches!(self.kind, ErrorKind::Unavailable | ErrorKind::Timeout | ErrorKind::TooLarge)
    }
}
