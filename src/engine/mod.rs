//! The center-cut engine. The life of a record, top to bottom:
//!
//! | file | its part |
//! |---|---|
//! | `node` | holds the lease, and looks for work |
//! | `route`, `execution` | claim a route, or a part in an execution, for a `shift` |
//! | `intake` | a [`Source`] sweeps, and appends records through its [`Inlet`] |
//! | `legs` | gives each of the route's services its own copy |
//! | `allocation` | says which chunks, and how many calls, are this node's |
//! | `backlog` | reads the records, chunk by chunk, unless the `handover` still has them |
//! | `window` | keeps each key in order, and parks what cannot go on |
//! | `caller` | hands records to the [`Service`], so many at once |
//! | `ready` | picks the run that the caller takes next |
//! | `groups` | runs those of a service that writes to a database, many to a transaction |
//! | `judge` | decides what a failed call means |
//! | `progress` | notices due records that do not move |
//! | `delivery` | the loop that joins these and commits the outcomes |
//!
//! What is in memory is only a cache of the store: after any error it is dropped and read again.

mod allocation;
mod at_most_once;
mod backlog;
mod backoff;
mod caller;
mod delivery;
mod execution;
mod groups;
mod handover;
mod hooks;
mod intake;
mod judge;
mod legs;
mod node;
mod pace;
mod progress;
mod reactors;
mod ready;
mod route;
mod service;
mod shift;
mod tenure;
mod window;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use async_trait::async_trait;
pub use rowgate_adapters::transport::Failure;

use crate::Result;
use crate::store::{CenterCut, Supersede, Verdict};
pub use allocation::Allocation;
pub use at_most_once::AtMostOnce;
pub use backoff::Backoff;
pub use hooks::Hooks;
pub use intake::Inlet;
pub use judge::{IndeterminatePolicy, failure_of};
pub use legs::{Admitted, Legs};
pub use node::{Attends, Mode, Node};
pub use reactors::next_reactor;
pub use service::{AtLeastOnce, External, Key, Service, Transactional, WithReceipts};

/// A source tied to a service: a center-cut that never ends.
pub struct Route {
    pub source: Box<dyn Source>,
    /// The CC_ID and the work of each leg. The first names the route.
    pub legs: Vec<(String, Work)>,
}

impl Route {
    fn cc_id(&self) -> &String {
        &self.legs[0].0
    }
}

/// A service, and how records are to be put through it.
pub struct Work {
    pub service: Service,
    pub key: Option<Key>,
    /// Those around an execution. Those around each record are part of the service.
    pub hooks: Hooks,
    pub rules: Rules,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Rules {
    pub supersede: Supersede,
    /// The longest wait between two attempts.
    pub max_backoff: Duration,
    /// A chunk is one transaction.
    pub join: bool,
    pub indeterminate: IndeterminatePolicy,
    pub allocation: Allocation,
    /// The most records a second, on all nodes together.
    pub rate: Option<f64>,
    /// More failed records than this suspend an execution.
    pub max_errors: Option<i64>,
    pub keep_chunks: bool,
    pub log_calls: bool,
}

/// Knows what the names in PO_CC_MAIN stand for.
#[async_trait]
pub trait Registry: Send + Sync {
    async fn work(&self, center_cut: &CenterCut) -> Result<Work>;
}

/// Where a route's records come from. Only the route's owner calls it, one call at a time.
#[async_trait]
pub trait Source: Send + Sync {
    /// The pause between two sweeps.
    fn every(&self) -> Duration;

    /// Returns when there may be something new, for a source that can tell before the pause is over.
    async fn changed(&self) {
        std::future::pending().await
    }

    /// Whether a sweep that runs for long without appending is held up. A procedure, say, may just be slow.
    fn has_quick_sweeps(&self) -> bool {
        false
    }

    /// Appends everything that is due.
    async fn sweep(&self, inlet: &Inlet) -> Result<Swept>;

    /// For each witness of an unconfirmed record, whether the source's transaction committed.
    /// Must fail rather than answer while that transaction may still be open.
    /// One that cannot tell says yes, since to send twice is better than not at all.
    async fn committed(&self, witnesses: &[&str]) -> Result<Vec<bool>> {
        Ok(vec![true; witnesses.len()])
    }

    /// The node has stopped serving the route, or has lost its lease, and must let go of what it holds.
    fn rest(&self) {}

    /// Shows the verdicts to whoever wrote the families. Returns those that it has shown.
    async fn reflect<'a>(&self, verdicts: &'a [Verdict]) -> Result<Vec<&'a Verdict>> {
        Ok(verdicts.iter().collect())
    }
}

/// How a sweep went.
#[derive(Debug, Default)]
pub struct Swept {
    /// Something that was due had to be left for the next one.
    pub left: bool,
    /// Why, if it is more than a passing lock.
    pub trouble: Option<String>,
    /// The first thing that a lock has kept it from. It counts as trouble once sweeps have long said the same.
    pub blocker: Option<String>,
}

/// Milliseconds since 1970, on a clock that never steps. Only back-off uses it; leases use the database's.
fn now() -> i64 {
    static ORIGIN: LazyLock<(i64, Instant)> =
        LazyLock::new(|| (jiff::Timestamp::now().as_millisecond(), Instant::now()));
    ORIGIN.0 + ORIGIN.1.elapsed().as_millis() as i64
}
