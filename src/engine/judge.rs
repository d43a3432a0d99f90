//! The one place that decides what a failed call means. Pure.
//!
//! On a route, a record is blamed for a 5xx or a timeout only on evidence: it failed, a later call succeeded,
//! and it failed again. A target that goes down or comes back in the middle of a run never gives
//! that pattern. One that flaps does, so after an outage it must be seen several times.

use rowgate_adapters::ErrorKind;

use super::backoff::Backoff;
use super::window::Outcome;
use super::{Failure, Mode, now};
use crate::Error;
use crate::store::{History, UNKNOWN_OUTCOME};

/// This many records failing unclearly with no success after them are an outage.
const RUN_OF_DOUBTS: u32 = 3;

/// How often the pattern must show if an outage has come in between.
const SIGHTINGS: i64 = 3;

/// Microseconds since 1970, never the same twice.
type Moment = i64;

/// What a timeout, a 5xx or another [unclear failure](Failure::Unclear) costs its record.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum IndeterminatePolicy {
    /// A try, if other records succeed around it. For routes.
    #[default]
    CountWithEvidence,
    /// A try. For center-cuts, where CALL_RETRY_CNT limits the calls.
    Count,
    /// All its tries. For `delivery = "at_most_once"`.
    Fail,
}

/// What was known when a call began.
#[derive(Debug, Clone, Copy)]
pub(super) struct Ticket {
    began: Moment,
    /// When the target was last known to be up.
    up_at: Moment,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Outage {
    pub reason: String,
    /// How many pauses in a row it has caused.
    pub pauses: i64,
    /// When the call began that opened it.
    since: Moment,
}

#[derive(Debug)]
pub(super) struct Judge {
    pub retries: i64,
    policy: IndeterminatePolicy,
    /// Whether a call can take effect although it fails. A transaction that fails is rolled back.
    is_external: bool,
    pub backoff: Backoff,
    pub outage: Option<Outage>,
    clock: Moment,
    up_at: Moment,
    /// When the latest call began that failed for no fault of its record's, as far as is known.
    last_failure: Moment,
    last_pause: Moment,
    /// When a call last failed unclearly during an outage.
    last_trouble: Moment,
    doubts: u32,
}

/// What an error of a service's database means for the record that it ran alone for.
pub fn failure_of(error: &Error) -> Failure {
    match error {
        Error::Failure(failure) => failure.clone(),
        Error::Database { cause, .. } => match cause.kind {
            ErrorKind::Unavailable
            | ErrorKind::LoginRefused
            | ErrorKind::ConnectionLimit
            | ErrorKind::Deadlock
            | ErrorKind::Busy => Failure::Outage(error.to_string()),
            ErrorKind::Timeout => Failure::Unclear(error.to_string()),
            ErrorKind::Duplicate | ErrorKind::Rejected | ErrorKind::Invalid | ErrorKind::TooLarge => {
                Failure::Rejected(cause.to_string())
            }
        },
        _ => Failure::Rejected(error.to_string()),
    }
}

/// The same for a record in the ledger, which can wait for a missing table or grant to come back.
pub(super) fn classify_call_error(error: &Error) -> Failure {
    match error.kind() {
        Some(ErrorKind::Invalid) => Failure::Outage(error.to_string()),
        _ => failure_of(error),
    }
}

impl Judge {
    pub fn new(backoff: Backoff, policy: IndeterminatePolicy, is_external: bool) -> Self {
        Self {
            retries: 0,
            policy,
            is_external,
            backoff,
            outage: None,
            clock: 0,
            up_at: 0,
            last_failure: 0,
            last_pause: 0,
            last_trouble: 0,
            doubts: 0,
        }
    }

    fn moment(&mut self) -> Moment {
        self.clock = jiff::Timestamp::now().as_microsecond().max(self.clock + 1);
        self.clock
    }

    pub fn ticket(&mut self) -> Ticket {
        Ticket { began: self.moment(), up_at: self.up_at }
    }

    /// While unclear failures pause the calls and cost tries, one record at a time probes the service.
    pub fn limit_concurrency(&self, concurrency: i64) -> i64 {
        let is_probing = self.policy != IndeterminatePolicy::CountWithEvidence && self.doubts >= RUN_OF_DOUBTS;
        if is_probing { concurrency.min(1) } else { concurrency }
    }

    /// Whether the outage rests on unclear failures, which cost a route's records nothing.
    pub fn may_be_run_of_bad_records(&self) -> bool {
        let is_unclear = self.outage.is_some() && self.last_trouble >= self.last_pause;
        is_unclear && self.policy == IndeterminatePolicy::CountWithEvidence && self.backoff.mode == Mode::Serve
    }

    /// `None` keeps the record in line for when the outage is over.
    pub fn decide(&mut self, history: &mut History, ticket: Ticket, result: Result<(), Failure>) -> Option<Outcome> {
        // An earlier process may have had a clock that was ahead.
        self.clock = self.clock.max(history.doubted_at.unwrap_or(0));
        let result =
            result.map_err(|failure| if history.may_be_delivered { failure.after_unknown_outcome() } else { failure });
        history.may_be_delivered |= self.is_external && matches!(result, Err(Failure::Unclear(_)));
        let mut outcome = self.classify(history, ticket, result);
        if let Some(Outcome::Failed(reason) | Outcome::Waiting { reason, .. }) = &mut outcome
            && history.may_be_delivered
            && !reason.ends_with(UNKNOWN_OUTCOME)
        {
            *reason += UNKNOWN_OUTCOME;
        }
        outcome
    }

    fn classify(&mut self, history: &mut History, ticket: Ticket, result: Result<(), Failure>) -> Option<Outcome> {
        match result {
            Ok(()) => {
                // A slow success says nothing about calls that began after it and have failed.
                let up_at = if ticket.began > self.last_failure { self.moment() } else { ticket.began };
                self.up_at = self.up_at.max(up_at);
                self.answered(ticket);
                Some(Outcome::Done)
            }
            Err(Failure::Rejected(reason)) => {
                self.answered(ticket);
                Some(self.blame(history, reason))
            }
            Err(Failure::Unclear(reason)) if self.policy == IndeterminatePolicy::CountWithEvidence => {
                Some(self.doubt(history, ticket, reason))
            }
            Err(Failure::Unclear(reason)) => Some(self.count_indeterminate(history, ticket, reason)),
            // The target refuses just this record for now: it waits aside, at no cost.
            Err(Failure::Outage(reason)) if history.doubted_at.is_some_and(|doubted| doubted < self.up_at) => {
                self.outage.take_if(|outage| outage.since < self.up_at);
                Some(self.wait(history, reason))
            }
            Err(Failure::Outage(reason)) => {
                self.last_failure = self.last_failure.max(ticket.began);
                history.doubted_at.get_or_insert(self.moment());
                self.pause(ticket, &reason);
                None
            }
        }
    }

    /// A run of unclear failures pauses the calls, so that a service that is down does not fail every record.
    fn count_indeterminate(&mut self, history: &mut History, ticket: Ticket, reason: String) -> Outcome {
        self.last_failure = self.last_failure.max(ticket.began);
        // One record that keeps failing is no run.
        self.doubts += u32::from(history.tries == 0);
        if self.doubts >= RUN_OF_DOUBTS {
            self.pause(ticket, &reason);
        }
        if self.policy == IndeterminatePolicy::Fail {
            history.tries = history.tries.max(self.retries);
        }
        self.blame(history, reason)
    }

    fn doubt(&mut self, history: &mut History, ticket: Ticket, reason: String) -> Outcome {
        let earlier = history.doubted_at;
        let sighted = earlier.filter(|doubted| *doubted < ticket.up_at);
        if earlier.is_none() || sighted.is_some() {
            history.doubted_at = Some(self.moment());
        }
        history.sightings += i64::from(sighted.is_some());
        let in_calm = |doubted| self.outage.is_none() && doubted > self.last_trouble;
        if sighted.is_some_and(|doubted| in_calm(doubted) || history.sightings >= SIGHTINGS) {
            return self.blame(history, reason);
        }
        self.last_failure = self.last_failure.max(ticket.began);
        self.doubts += u32::from(history.doubted_at != earlier);
        if self.doubts >= RUN_OF_DOUBTS || self.outage.is_some() {
            self.pause(ticket, &reason);
            self.last_trouble = self.moment();
        }
        self.wait(history, reason)
    }

    /// Calls that began before the latest pause were sent without knowing of it.
    fn is_news(&self, ticket: Ticket) -> bool {
        self.outage.is_none() || ticket.began > self.last_pause
    }

    fn answered(&mut self, ticket: Ticket) {
        if self.is_news(ticket) && (self.outage.is_some() || ticket.began > self.last_failure) {
            (self.outage, self.doubts) = (None, 0);
        }
    }

    fn pause(&mut self, ticket: Ticket, reason: &str) {
        if self.is_news(ticket) {
            let (pauses, since) =
                self.outage.as_ref().map_or((1, ticket.began), |outage| (outage.pauses + 1, outage.since));
            (self.outage, self.last_pause) = (Some(Outage { reason: reason.into(), pauses, since }), self.moment());
        }
    }

    fn blame(&self, history: &mut History, reason: String) -> Outcome {
        history.tries += 1;
        if history.tries > self.retries { Outcome::Failed(reason) } else { self.wait(history, reason) }
    }

    /// What `--once` gives up on is due when the next shift starts, like everything that waits.
    fn wait(&self, history: &mut History, reason: String) -> Outcome {
        history.attempts += 1;
        let due_at = self.backoff.after(history.attempts).map_or(i64::MAX, |wait| now() + wait.as_millis() as i64);
        Outcome::Waiting { due_at, reason }
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use proptest::prelude::*;

    use super::*;

    fn call(judge: &mut Judge, history: &mut History, result: Result<(), Failure>) -> Option<Outcome> {
        let ticket = judge.ticket();
        judge.decide(history, ticket, result)
    }

    fn judge() -> Judge {
        Judge::new(
            Backoff { most: std::time::Duration::from_secs(10), mode: crate::engine::Mode::Serve },
            IndeterminatePolicy::default(),
            false,
        )
    }

    fn unclear() -> Result<(), Failure> {
        Err(Failure::Unclear("500".into()))
    }

    #[test]
    fn a_record_is_blamed_only_when_another_gets_through_between_two_of_its_failures() {
        let (mut judge, mut poison) = (judge(), History::default());
        call(&mut judge, &mut History::default(), Ok(()));
        for _ in 0..20 {
            assert_matches!(call(&mut judge, &mut poison, unclear()), Some(Outcome::Waiting { .. }));
        }
        assert_eq!(judge.outage, None, "one record is no outage");
        call(&mut judge, &mut History::default(), Ok(()));
        assert_eq!(call(&mut judge, &mut poison, unclear()), Some(Outcome::Failed("500".into())));
    }

    #[test]
    fn a_slow_call_that_dies_with_the_target_is_not_blamed() {
        let (mut judge, mut slow) = (judge(), History::default());
        let ticket = judge.ticket();
        call(&mut judge, &mut History::default(), Ok(()));
        judge.decide(&mut slow, ticket, unclear());
        call(&mut judge, &mut slow, unclear());
        assert_eq!(slow.tries, 0);
    }

    #[test]
    fn a_flapping_target_costs_no_try_but_a_crowd_of_poison_records_is_found_out() {
        let (mut judge, mut records) = (judge(), [History::default(); 20]);
        let tries_after_round = |_| {
            records.iter_mut().for_each(|history| drop(call(&mut judge, history, unclear())));
            call(&mut judge, &mut History::default(), Ok(()));
            records.iter().map(|history| history.tries).sum::<i64>()
        };
        assert_eq!([(); 4].map(tries_after_round), [0, 0, 0, 20]);
    }

    #[test]
    fn a_rejection_fails_the_record_once_its_retries_are_spent() {
        let (mut judge, mut history) = (Judge { retries: 2, ..judge() }, History::default());
        let outcomes = [(); 3].map(|()| call(&mut judge, &mut history, Err(Failure::Rejected("422".into()))));
        assert_matches!(
            outcomes,
            [Some(Outcome::Waiting { .. }), Some(Outcome::Waiting { .. }), Some(Outcome::Failed(_))]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        /// Rounds of concurrent calls, answered in any order, to a target that is down for a while.
        #[test]
        fn an_outage_costs_no_try(down in 0..40_usize, length in 1..200_usize, order in Just((0..8).collect::<Vec<usize>>()).prop_shuffle()) {
            let (mut judge, mut calls) = (judge(), 0..);
            let mut pending = std::collections::VecDeque::from(vec![History::default(); 50]);
            while !pending.is_empty() {
                let round: Vec<_> = pending.drain(..pending.len().min(8)).map(|history| (history, judge.ticket(), calls.next().unwrap())).collect();
                for &(mut history, ticket, number) in order.iter().filter_map(|&i| round.get(i)) {
                    let result = if (down..down + length).contains(&number) { unclear() } else { Ok(()) };
                    if judge.decide(&mut history, ticket, result) != Some(Outcome::Done) {
                        prop_assert_eq!(history.tries, 0);
                        pending.push_back(history);
                    }
                }
            }
        }
    }
}
