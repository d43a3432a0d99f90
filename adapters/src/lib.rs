//! The drivers of rowgate: databases and transports, with no business rules.

pub mod database;
mod error;
#[cfg(any(feature = "postgres", feature = "http"))]
mod pem;
pub mod transport;
mod value;

pub use error::{Error, ErrorKind, Fate, Result};
pub use value::{Precision, Row, Text, Tick, Type, Value};

/// Whether what is sent to `host` stays on this machine, and so needs no TLS.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}
