//! Notices due work that does not move although nothing reports an outage.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// Work that has not moved for this long is shown as an outage.
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(15);
/// The same for calls, which a service may take its time over.
const CALL_STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// When a loop that should never wait for long last showed life. `None` while it is not meant to.
#[derive(Default)]
pub(super) struct Watchdog(Mutex<Option<Instant>>);

impl Watchdog {
    pub fn reset(&self) {
        *self.lock() = Some(Instant::now());
    }

    /// Resets it only if it is armed.
    pub fn extend(&self) {
        self.lock().iter_mut().for_each(|time| *time = Instant::now());
    }

    pub fn disarm(&self) {
        *self.lock() = None;
    }

    pub fn has_expired(&self) -> bool {
        self.lock().is_some_and(|time| time.elapsed() >= STALL_TIMEOUT)
    }

    fn lock(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Watches the delivery of a route's records.
#[derive(Default)]
pub(super) struct DeliveryProgress {
    /// Since when records have been due with none ending.
    waiting_since: Option<Instant>,
    /// That of the latest attempt since then.
    last_reason: Option<String>,
}

impl DeliveryProgress {
    pub fn set_has_due_work(&mut self, has_due_work: bool) {
        if has_due_work {
            self.waiting_since.get_or_insert_with(Instant::now);
        } else {
            *self = Self::default();
        }
    }

    pub fn note_end(&mut self) {
        *self = Self::default();
    }

    pub fn note_attempt(&mut self, reason: &str) {
        self.last_reason = Some(reason.into());
    }

    pub fn find_stall(&self) -> Option<String> {
        let elapsed = self.waiting_since?.elapsed();
        match &self.last_reason {
            Some(reason) => (elapsed >= STALL_TIMEOUT).then(|| reason.clone()),
            None => (elapsed >= CALL_STALL_TIMEOUT).then(|| format!("no call has ended for {CALL_STALL_TIMEOUT:?}")),
        }
    }
}
