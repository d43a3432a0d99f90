//! A shift: one node's unbroken time on one claim. It ends with any error of the store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::backoff::Backoff;
use super::handover::Handover;
use super::progress::Watchdog;
use super::tenure::Tenure;
use super::{Node, Work};
use crate::store::{Appended, Claim};
use crate::{Error, Result};

pub(super) struct Shift<'a> {
    pub work: &'a Work,
    pub claim: Claim,
    pub tenure: Tenure,
    pub backoff: Backoff,
    pub limits: watch::Sender<Limits>,
    pub signals: Arc<Signals>,
    /// Lets the calls in flight end, and starts no more.
    pub stop: CancellationToken,
    /// The same, but they get only a few seconds.
    pub node_stop: CancellationToken,
}

/// What may change during a shift.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Limits {
    /// The most calls that this node may have in flight.
    pub concurrency: i64,
    pub retries: i64,
    /// The most records a second for this node.
    pub rate: Option<f64>,
}

/// How the parts of a shift tell each other things, so that an idle one asks the store nothing.
#[derive(Default)]
pub(super) struct Signals {
    /// There are new chunks.
    pub appended: Notify,
    pub handover: Handover,
    /// A visitor has appended, or has made parked records due.
    pub nudged: Notify,
    /// There will be no more.
    pub closed: CancellationToken,
    pub judged: Notify,
    pub has_verdicts: AtomicBool,
    pub calls_in_flight: AtomicI64,
    /// Expires when a sweep neither appends nor ends.
    pub sweep_watchdog: Watchdog,
    /// Expires when delivery waits for the store.
    pub delivery_watchdog: Watchdog,
    /// Outcomes cannot be committed, so no call may begin.
    pub is_store_refusing: watch::Sender<bool>,
}

impl Signals {
    pub fn announce_verdicts(&self) {
        self.has_verdicts.store(true, Ordering::SeqCst);
        self.judged.notify_one();
    }
}

/// The shifts on a route's legs, for one who appends to it.
#[derive(Clone, Default)]
pub struct Audience(pub(super) Vec<Arc<Signals>>);

impl Audience {
    pub(super) fn of(shifts: &[Shift<'_>]) -> Self {
        Self(shifts.iter().map(|shift| shift.signals.clone()).collect())
    }

    /// Tells each leg what it has been given. One that is left out is told to look in the store.
    pub fn announce(&self, appended: Vec<Appended>) {
        let mut appended = appended.into_iter();
        for signals in &self.0 {
            signals.handover.offer(appended.next().unwrap_or_default());
            signals.appended.notify_one();
        }
    }
}

impl<'a> Shift<'a> {
    /// `tenure` must have begun before the claim was taken.
    pub fn new(node: &Node, work: &'a Work, claim: Claim, tenure: Tenure) -> Self {
        let (limits, signals) = Default::default();
        Self {
            work,
            claim,
            tenure,
            backoff: node.backoff(work),
            limits,
            signals,
            stop: node.stop.child_token(),
            node_stop: node.stop.clone(),
        }
    }

    pub fn set_limits(&self, limits: Limits) {
        self.limits.send_if_modified(|before| std::mem::replace(before, limits) != limits);
    }

    /// Does `work`, with `steering` beside it, for as long as the lease is unbroken.
    pub async fn run<T>(
        &self,
        work: impl Future<Output = Result<T>>,
        steering: impl Future<Output = Error>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            error = steering => Err(error),
            () = self.tenure.ended() => Err(Error::other("the lease lapsed")),
            result = work => result,
        }
    }
}
