//! What a node knows of its own lease without asking the store.

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::Error;
use crate::store::Lease;

/// An unbroken stretch of the lease. After a gap, any claim may have changed hands.
#[derive(Debug, Clone, Copy)]
pub(super) struct Term {
    number: u64,
    until: Instant,
}

impl Term {
    pub fn first(lease: &Lease, asked: Instant) -> Self {
        Self { number: 0, until: asked + lease.length }
    }
}

/// The term in which a claim was taken.
#[derive(Clone)]
pub(super) struct Tenure {
    number: u64,
    terms: watch::Receiver<Term>,
}

impl Tenure {
    pub fn begin(terms: &watch::Sender<Term>) -> Self {
        Self { number: terms.borrow().number, terms: terms.subscribe() }
    }

    /// The store stops a stale commit; this stops a node that was frozen from sending stale records.
    pub fn holds(&self) -> bool {
        let term = *self.terms.borrow();
        term.number == self.number && Instant::now() < term.until
    }

    /// Waits until the lease has been renewed after a gap.
    pub async fn ended(&self) {
        self.terms.clone().wait_for(|term| term.number != self.number).await.ok();
    }
}

/// Renews the lease for ever. Returns only if a newer process has taken the node's id.
pub(super) async fn heartbeat(lease: &Lease, terms: &watch::Sender<Term>) -> Error {
    loop {
        sleep(lease.length / 10).await;
        let asked = Instant::now();
        // A connection that hangs is given up while there is still time to renew on another.
        let renewal = timeout(lease.length / 2, lease.renew()).await;
        match renewal.unwrap_or_else(|late| Err(Error::other(late))) {
            Ok(true) => terms.send_modify(|term| {
                let lapsed = Instant::now() >= term.until;
                *term = Term { number: term.number + u64::from(lapsed), until: asked + lease.length };
            }),
            Ok(false) => {
                let id = &lease.node_id;
                return Error::other(format!(
                    "a newer process has started as node `{id}`; to run both, give each its own --node"
                ));
            }
            Err(error) => tracing::debug!(%error, "cannot renew the lease"),
        }
    }
}
