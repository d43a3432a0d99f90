//! Running records through a transactional service, many to a transaction.
//!
//! SEPARATE is a promise about outcomes: each record succeeds or fails as it would alone, in its
//! turn. So only a failure alone in a transaction counts, and a group leaves a record out only where
//! it could as well have been called beside the others.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rowgate_adapters::database::{Access, Grouping, Passing};
use rowgate_adapters::{ErrorKind, Fate};
use tokio::time::Instant;

use super::judge::classify_call_error;
use super::pace::Pace;
use super::{Failure, Transactional};
use crate::record::Record;
use crate::sql::{Progress, Session, Transaction};
use crate::store::Claim;
use crate::{Error, Result};

pub(super) struct Groups {
    service: Arc<dyn Transactional>,
    claim: Claim,
    /// Found out at the first call, so that a database that is down is an outage like any other.
    grouping: tokio::sync::OnceCell<Grouping>,
    pace: Mutex<Pace>,
    /// Groups share it, unless they take turns.
    turn: tokio::sync::RwLock<()>,
}

/// The inner error is the service's. The outer is the ledger's, and ends the shift.
type Attempt<T> = Result<Result<T>>;

/// Each leaves the transaction one more savepoint, of which PostgreSQL keeps 64 at hand.
const MOST_SUSPECTS: usize = 16;

/// Positions in a group.
#[derive(Default)]
struct Applied {
    done: Vec<usize>,
    /// The service has stopped before each of these.
    suspects: Vec<usize>,
}

impl Groups {
    pub fn new(service: Arc<dyn Transactional>, claim: Claim) -> Self {
        Self { service, claim, grouping: Default::default(), pace: Mutex::new(Pace::new()), turn: Default::default() }
    }

    /// Whether a record's status commits with its effect.
    pub fn is_in_the_store(&self) -> bool {
        self.service.database().is(self.claim.store().database())
    }

    pub fn size(&self) -> usize {
        let groups = self.service.groups() && self.grouping.get().is_some_and(|grouping| *grouping != Grouping::Never);
        if groups { self.pace().size() } else { 1 }
    }

    fn pace(&self) -> MutexGuard<'_, Pace> {
        self.pace.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The outcomes of some records: at least one, and of each key the first ones. With `any_order`, records
    /// of different keys may pass each other, as they can when several calls are in flight.
    pub async fn separate(&self, records: &[&Record], any_order: bool) -> Result<Vec<Option<Result<(), Failure>>>> {
        let (mut outcomes, mut size) = (vec![None; records.len()], records.len().min(self.size()));
        let suspects = loop {
            if size == 1 {
                break vec![0];
            }
            let takes_turn = self.pace().is_cautious();
            let _turn = if takes_turn { Some(self.turn.write().await) } else { None };
            let _share = if takes_turn { None } else { Some(self.turn.read().await) };
            match self.attempt(&records[..size], takes_turn, any_order).await? {
                Ok(Applied { done, suspects }) => {
                    done.into_iter().for_each(|i| outcomes[i] = Some(Ok(())));
                    break suspects;
                }
                Err(error) if error.kind().is_some_and(ErrorKind::is_outage) => {
                    return Ok(vec![Some(Err(classify_call_error(&error)))]);
                }
                Err(error) => match error.kind() {
                    Some(ErrorKind::Busy | ErrorKind::Deadlock) => self.pace().conflicted(size, takes_turn),
                    _ => self.pace().failed(size, 0),
                },
            }
            size = size.min(self.size());
        };
        for i in suspects {
            let outcome = self
                .attempt(&records[i..=i], false, false)
                .await?
                .map(drop)
                .map_err(|error| classify_call_error(&error));
            if let Err(Failure::Outage(_)) = outcomes[i].insert(outcome) {
                break;
            }
        }
        Ok(outcomes)
    }

    async fn begin(&self, access: Access) -> Result<Transaction> {
        self.service.database().for_calls_of(self).begin(access).await
    }

    async fn attempt(&self, group: &[&Record], has_turn: bool, any_order: bool) -> Attempt<Applied> {
        let applying = async {
            let grouping = self
                .grouping
                .get_or_try_init(|| async { self.service.database().reader().await?.grouping().await })
                .await
                .map_err(|error| Error::Failure(Failure::Outage(error.to_string())))?;
            let after_each = if let (Grouping::CheckEach(check), 2..) = (grouping, group.len()) {
                Some(check.as_str())
            } else {
                None
            };
            // A group that waits for locks while it holds hundreds would deadlock with the next.
            let mut transaction = self.begin(if group.len() > 1 { Access::NoWait } else { Access::Write }).await?;
            let began = Instant::now();
            match self.apply(&mut transaction, group, after_each, any_order).await {
                Ok(applied) => Ok((transaction, applied, began.elapsed())),
                Err(error) => transaction.abandon(error).await,
            }
        };
        let (transaction, applied, took) = match applying.await {
            Ok(applied) => applied,
            Err(error) => return Ok(Err(error)),
        };
        match applied.suspects.len() {
            0 => self.pace().succeeded(group.len(), took, has_turn),
            _ if group.len() == 1 => return Ok(Err(Error::other("the service did not apply the record"))),
            1..MOST_SUSPECTS if any_order => self.pace().succeeded(group.len(), took, has_turn),
            _ => self.pace().failed(group.len(), applied.done.len()),
        }
        let done = Vec::from_iter(applied.done.iter().map(|&i| group[i]));
        Ok(self.commit(transaction, &done).await?.map(|()| applied))
    }

    /// With `any_order` it goes on after a suspect, with the records of other keys.
    async fn apply(
        &self,
        transaction: &mut Session,
        group: &[&Record],
        after_each: Option<&str>,
        any_order: bool,
    ) -> Result<Applied> {
        let (mut applied, mut rest, mut step) = (Applied::default(), Vec::from_iter(0..group.len()), group.len());
        loop {
            let next = Vec::from_iter(rest.iter().take(step).map(|&i| group[i]));
            let resume_at = if any_order { ends_of_runs(&next) } else { vec![] };
            let most_failures = if any_order { MOST_SUSPECTS - 1 - applied.suspects.len() } else { 0 };
            let passing = Passing { resume_at: &resume_at, most_failures };
            let Progress { reached, passed } =
                self.service.apply_passing(transaction, &next, after_each, passing).await?;
            let (known, mut from) = (applied.suspects.len(), 0);
            for stop in passed.into_iter().chain([reached]) {
                // The service may not have looked at the whole of a run that it has passed.
                let Some(done) = rest.get(from..stop) else { break };
                applied.done.extend(done);
                applied.suspects.extend(next.get(stop).map(|_| rest[stop]));
                from = resume_at.get(stop).copied().unwrap_or(stop);
            }
            let held = Vec::from_iter(applied.suspects[known..].iter().filter_map(|&i| group[i].key.as_ref()));
            rest.drain(..from);
            rest.retain(|&i| group[i].key.as_ref().is_none_or(|key| !held.contains(&key)));
            // A single record that failed would take the transaction with it.
            if rest.len() < 2 || !any_order || applied.suspects.len() == MOST_SUSPECTS {
                return Ok(applied);
            }
            // Where failures are close together, most of a long step would be prepared in vain.
            step = 4 * (applied.done.len() / applied.suspects.len().max(1)).max(4);
        }
    }

    async fn commit(&self, transaction: Transaction, applied: &[&Record]) -> Attempt<()> {
        if applied.is_empty() {
            transaction.rollback().await;
            return Ok(Ok(()));
        }
        if !self.is_in_the_store() {
            return Ok(match transaction.commit("receipts").await {
                // The next attempt will find the receipts, or not.
                Err(error) if is_in_doubt(&error) => Err(Error::Failure(Failure::Outage(error.to_string()))),
                committed => committed,
            });
        }
        match self.claim.enter_with_done(transaction, applied).await?.commit("records").await {
            // Only the store knows now, so it has to be read again.
            Err(error) if is_in_doubt(&error) => Err(error),
            committed => Ok(committed),
        }
    }

    /// JOIN: all of a chunk's records take effect, or none. `retries` are for the chunk as a whole.
    pub async fn join(&self, chunk: &[&Record], retries: i64) -> Result<Vec<Result<(), Failure>>> {
        let mut tries = 0;
        loop {
            let Some((culprit, failure)) = self.attempt_chunk(chunk).await? else {
                return Ok(vec![Ok(()); chunk.len()]);
            };
            if matches!(failure, Failure::Outage(_)) {
                return Ok(vec![Err(failure)]);
            }
            tries += 1;
            if tries > retries {
                let reason = |i| match culprit {
                    Some(culprit) if culprit != i => {
                        format!("rolled back with record {}: {failure}", chunk[culprit].id.seq)
                    }
                    _ => failure.to_string(),
                };
                return Ok((0..chunk.len()).map(|i| Err(Failure::Rejected(reason(i)))).collect());
            }
        }
    }

    /// Tries the chunk at once and, if that fails, record by record, to find which is to blame.
    /// Chunks that have deadlocked take turns.
    async fn attempt_chunk(&self, chunk: &[&Record]) -> Result<Option<(Option<usize>, Failure)>> {
        let takes_turn = self.pace().is_cautious();
        let _turn = if takes_turn { Some(self.turn.write().await) } else { None };
        let mut fault = None;
        for step in [chunk.len(), 1] {
            let mut culprit = None;
            let applying = async {
                let mut transaction = self.begin(Access::Write).await?;
                for (i, records) in chunk.chunks(step).enumerate() {
                    match self.service.apply(&mut transaction, records, None).await {
                        Ok(applied) if applied == records.len() => {}
                        stopped => {
                            culprit = Some(i);
                            return transaction.abandon(stopped.err().unwrap_or(Error::other("a record failed"))).await;
                        }
                    }
                }
                Ok(transaction)
            };
            let attempt = match applying.await {
                Ok(transaction) => self.commit(transaction, chunk).await?,
                Err(error) => Err(error),
            };
            let Err(error) = attempt else { return Ok(None) };
            if error.kind() == Some(ErrorKind::Deadlock) {
                self.pace().conflicted(chunk.len(), takes_turn);
            }
            fault = Some((culprit, classify_call_error(&error)));
            if step == 1 || matches!(fault, Some((_, Failure::Outage(_)))) {
                break;
            }
        }
        Ok(fault)
    }
}

/// For each record, the position after the last of its key. Those of one key are neighbours.
fn ends_of_runs(records: &[&Record]) -> Vec<usize> {
    let mut ends = Vec::with_capacity(records.len());
    for run in records.chunk_by(|a, b| a.key.is_some() && a.key == b.key) {
        let end = ends.len() + run.len();
        ends.resize(end, end);
    }
    ends
}

fn is_in_doubt(error: &Error) -> bool {
    matches!(error, Error::Database { cause, .. } if cause.fate == Fate::CommitUnknown)
}
