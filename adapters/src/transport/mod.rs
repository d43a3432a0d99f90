//! Transports only receive, acknowledge and send bytes, and say what became of them.

#[cfg(feature = "amqp")]
mod amqp;
#[cfg(feature = "amqp")]
mod amqp_consumer;
mod directory;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "nats")]
mod nats_retention;

use std::path::{Path, PathBuf};
use std::time::Duration;

#[cfg(feature = "amqp")]
pub use amqp::Amqp;
use async_trait::async_trait;
use bytes::Bytes;
pub use directory::{Directory, sync_folder};
#[cfg(feature = "http")]
pub use http::{Http, HttpOptions, Login, OAuth, Soap, Timeouts, causes};
#[cfg(feature = "kafka")]
pub use kafka::{Kafka, MockCluster, RDKafkaApiKey, RDKafkaRespErr};
#[cfg(feature = "nats")]
pub use nats::Nats;

/// The headers in which a record's id, key and HEADER_DATA travel, where the transport has no place of its own.
pub const ID_HEADER: &str = "rowgate-id";
pub const KEY_HEADER: &str = "rowgate-key";
pub const USERS_HEADER: &str = "rowgate-header";

/// One message on its way out.
#[derive(Debug, Clone, Default)]
pub struct Outgoing {
    /// The same on every attempt. Only ASCII letters, digits, `_`, `-` and `.`.
    pub id: String,
    /// On one line.
    pub key: Option<String>,
    /// The file's name or the routing key, if it is not the usual one.
    pub name: Option<String>,
    pub body: Bytes,
    /// The user's own header for the service.
    pub header: Option<String>,
}

impl Outgoing {
    /// The file extension and media type of the body.
    pub fn format(&self) -> (&'static str, &'static str) {
        match self.body.trim_ascii_start().first() {
            Some(b'<') if str::from_utf8(&self.body).is_ok() => ("xml", "application/xml; charset=utf-8"),
            // Its declaration or its byte order mark says more.
            Some(b'<' | 0xFE | 0xFF) => ("xml", "application/xml"),
            Some(b'{' | b'[') => ("json", "application/json"),
            _ => ("txt", "text/plain; charset=utf-8"),
        }
    }

    /// Those of [`KEY_HEADER`] and [`USERS_HEADER`] that it has.
    pub fn headers(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [(KEY_HEADER, &self.key), (USERS_HEADER, &self.header)]
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_deref()?)))
    }
}

/// One message on its way in.
#[derive(Debug, Clone)]
pub struct Incoming {
    /// The same on a redelivery.
    pub id: Option<String>,
    pub key: Option<String>,
    pub body: Bytes,
    /// For a broker that does not remember what was acknowledged: what [`Queue::open`] takes to go on after this message.
    pub position: Option<String>,
}

/// Why a message was not taken.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The target takes nothing just now.
    #[error("{0}")]
    Outage(String),
    /// The target or the message may be at fault; only the fate of other messages can tell.
    #[error("{0}")]
    Unclear(String),
    /// The target will not take this message.
    #[error("{0}")]
    Rejected(String),
}

impl Failure {
    /// This failure as the answer to a message that an earlier call may have delivered.
    /// A 409 then often means that the first call is still running, or has succeeded.
    pub fn after_unknown_outcome(self) -> Self {
        match self {
            Self::Rejected(reason) if reason.starts_with("HTTP 409") => Self::Unclear(reason),
            other => other,
        }
    }
}

#[async_trait]
pub trait Sender: Send + Sync {
    /// How many messages one call of [`Self::send`] should carry.
    fn batch_size(&self) -> usize;

    /// Returns a result for each message, in order. `Ok` means that the target has it for good.
    async fn send(&self, messages: Vec<Outgoing>) -> Vec<Result<(), Failure>>;
}

/// Where a broker keeps messages for us. Every error is an outage.
#[async_trait]
pub trait Queue: Send + Sync {
    /// `position` is the last [`Incoming::position`] that is safe in the ledger.
    /// `prefetch_bytes` is how much the broker should hand over ahead of its acknowledgement.
    async fn open(&self, position: Option<&str>, prefetch_bytes: usize) -> Result<Box<dyn Receiver>, String>;
}

/// Gives messages in order. What it has not acknowledged when it is dropped comes to the next one first.
#[async_trait]
pub trait Receiver: Send {
    /// `None` if nothing has come for this long. After an error the receiver must be dropped.
    async fn next(&mut self, patience: Duration) -> Result<Option<Incoming>, String>;

    /// Acknowledges all that it has given.
    async fn acknowledge(&mut self) -> Result<(), String>;
}

/// How many messages a broker may hand over ahead of their acknowledgement.
pub const PREFETCH: u16 = 500;

/// What a broker's address comes with.
#[derive(Clone, Default)]
pub struct Access {
    pub url: String,
    /// A user and a password, in place of any in the URL.
    pub login: Option<(String, String)>,
    pub tls: Tls,
    /// The longest wait for a connection or a confirmation.
    pub timeout: Duration,
}

/// PEM files.
#[derive(Debug, Clone, Default)]
pub struct Tls {
    /// The authorities to trust.
    pub ca: Option<PathBuf>,
    /// Our own certificate chain, and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    pub fn is_given(&self) -> bool {
        self.ca.is_some() || self.identity.is_some()
    }

    pub fn read(path: &Path) -> Result<Vec<u8>, String> {
        std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
    }
}

impl Access {
    pub async fn in_time<T>(&self, work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
        tokio::time::timeout(self.timeout, work)
            .await
            .unwrap_or_else(|_| Err(format!("the broker has not answered within {:?}", self.timeout)))
    }
}
