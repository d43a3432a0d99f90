//! Who may borrow a connection now, so that no borrower waits for ever for a second one.
//!
//! Borrowers nest in one order: a stream waits for writers, and a writer for a reader. Each
//! therefore leaves a connection to those after it. Within those rules, the queue is first in, first out.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

/// How often to ask a server that has refused a connection for one more.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// The same, while there are too few for a capture.
const URGENT_PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// After this long without a refusal, the server's limit is forgotten.
const RESTRICTION_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// As `Read`, and ahead of the queue.
    Heartbeat,
    /// Borrows no other connection meanwhile.
    Read,
    Write,
    /// A transaction of the service or task with this id, which may wait long for the ERP's locks.
    /// It leaves a connection to the ledger, and any but its first leaves one to other services.
    Call(usize),
    /// A query that stays open while its rows are written.
    Stream,
}

#[derive(Clone)]
pub(super) struct Admission(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    capacity: usize,
    /// How many connections calls leave to the ledger and to captures.
    ledger_reserve: usize,
    restriction: Option<Restriction>,
    reader_count: usize,
    writer_count: usize,
    /// The id of each call's service.
    callers: Vec<usize>,
    stream_count: usize,
    waiters: VecDeque<(Purpose, oneshot::Sender<Permit>)>,
}

/// The server has refused a connection.
struct Restriction {
    granted_count: usize,
    refused_at: Instant,
    probed_at: Instant,
}

/// The right to one connection. Dropping it admits the next borrower.
pub(super) struct Permit {
    admission: Admission,
    purpose: Purpose,
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.admission.update(|state| state.release(self.purpose));
    }
}

impl Admission {
    pub fn new(capacity: usize, has_ledger: bool) -> Self {
        Self(Arc::new(Mutex::new(State { capacity, ledger_reserve: has_ledger.into(), ..State::default() })))
    }

    /// Joins the queue. Dropping the receiver leaves it.
    pub fn request(&self, purpose: Purpose) -> oneshot::Receiver<Permit> {
        let (sender, receiver) = oneshot::channel();
        self.update(|state| match purpose {
            Purpose::Heartbeat => state.waiters.push_front((purpose, sender)),
            _ => state.waiters.push_back((purpose, sender)),
        });
        receiver
    }

    /// How many connections may be borrowed at once.
    pub fn get_limit(&self) -> usize {
        self.lock().get_limit()
    }

    /// How many transactions one service can have open at once.
    pub fn get_max_parallel_calls(&self) -> usize {
        let state = self.lock();
        state.capacity.saturating_sub(2 + state.ledger_reserve).max(1)
    }

    pub fn is_restricted(&self) -> bool {
        self.lock().restriction.as_ref().is_some_and(|own| own.refused_at.elapsed() < RESTRICTION_LIFETIME)
    }

    /// Whether borrowers that may be waiting for a reader hold every connection.
    pub fn may_be_deadlocked(&self) -> bool {
        let state = self.lock();
        state.reader_count == 0 && state.writer_count + state.callers.len() + state.stream_count >= state.get_limit()
    }

    /// The server has refused a connection while `open_count` were open.
    pub fn restrict(&self, open_count: usize) {
        let now = Instant::now();
        let restriction = Restriction { granted_count: open_count.max(1), refused_at: now, probed_at: now };
        self.update(|state| state.restriction = Some(restriction));
    }

    /// The server has granted another connection, so that `open_count` are open.
    pub fn widen(&self, open_count: usize) {
        self.update(|state| {
            state.restriction.iter_mut().for_each(|own| own.granted_count = own.granted_count.max(open_count));
            state.restriction.take_if(|own| own.granted_count >= state.capacity);
        });
    }

    /// Returns true for the one caller that should now ask the server for more connections.
    pub fn begin_probe(&self) -> bool {
        let mut state = self.lock();
        let Some(restriction) = &mut state.restriction else { return false };
        let interval = if restriction.granted_count < 2 { URGENT_PROBE_INTERVAL } else { PROBE_INTERVAL };
        let is_due = restriction.probed_at.elapsed() >= interval;
        if is_due {
            restriction.probed_at = Instant::now();
        }
        is_due
    }

    /// Applies `change`, and admits each waiter that the rules then allow.
    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut admitted = Vec::new();
        let mut state = self.lock();
        change(&mut state);
        state.restriction.take_if(|own| own.refused_at.elapsed() >= RESTRICTION_LIFETIME);
        while let Some(index) = state.waiters.iter().position(|(purpose, _)| state.admits(*purpose)) {
            let (purpose, sender) = state.waiters.remove(index).expect("the index was just found");
            if !sender.is_closed() {
                state.acquire(purpose);
                admitted.push((purpose, sender));
            }
        }
        // A permit that nobody receives is dropped, which takes the lock.
        drop(state);
        for (purpose, sender) in admitted {
            sender.send(Permit { admission: self.clone(), purpose }).ok();
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn get_limit(&self) -> usize {
        self.restriction.as_ref().map_or(self.capacity, |restriction| restriction.granted_count)
    }

    fn acquire(&mut self, purpose: Purpose) {
        match purpose {
            Purpose::Heartbeat | Purpose::Read => self.reader_count += 1,
            Purpose::Write => self.writer_count += 1,
            Purpose::Call(caller) => self.callers.push(caller),
            Purpose::Stream => self.stream_count += 1,
        }
    }

    fn release(&mut self, purpose: Purpose) {
        match purpose {
            Purpose::Heartbeat | Purpose::Read => self.reader_count -= 1,
            Purpose::Write => self.writer_count -= 1,
            Purpose::Call(caller) => {
                let index = self.callers.iter().position(|other| *other == caller);
                self.callers.swap_remove(index.expect("each permit was acquired"));
            }
            Purpose::Stream => self.stream_count -= 1,
        }
    }

    fn admits(&self, purpose: Purpose) -> bool {
        let limit = self.get_limit();
        let transaction_count = self.writer_count + self.callers.len();
        let holder_count = transaction_count + self.stream_count;
        let leaves = |count: usize| holder_count + count < limit;
        let may_write = transaction_count == 0 || leaves(1);
        let call_leaves = |count: usize| self.callers.len() + self.stream_count + self.ledger_reserve + count < limit;
        self.reader_count + holder_count < limit
            && match purpose {
                Purpose::Heartbeat | Purpose::Read => true,
                Purpose::Write => may_write,
                Purpose::Call(caller) => {
                    let left_count = if self.callers.contains(&caller) { 2 } else { 1 };
                    may_write && (self.callers.is_empty() || call_leaves(left_count))
                }
                Purpose::Stream => holder_count == 0 || (leaves(1) && 2 * (self.stream_count + 1) < limit),
            }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PURPOSES: [Purpose; 5] = [Purpose::Read, Purpose::Write, Purpose::Call(1), Purpose::Call(2), Purpose::Stream];

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn the_limit_holds_and_a_reader_is_left_a_connection(capacity in 3..12_usize, indexes in prop::collection::vec(0..5_usize, 0..40)) {
            let admission = Admission::new(capacity, true);
            let try_borrow = |purpose| admission.request(purpose).try_recv().ok();
            let mut permits = Vec::from_iter(indexes.iter().filter_map(|&index| try_borrow(PURPOSES[index])));
            prop_assert!(permits.len() <= capacity);
            permits.retain(|permit| permit.purpose != Purpose::Read);
            prop_assert!(try_borrow(Purpose::Read).is_some());
            permits.retain(|permit| permit.purpose == Purpose::Stream);
            prop_assert!(try_borrow(Purpose::Write).is_some());
        }
    }
}
