//! Calls the service, at most CONCURRENT_NUM at once, and pauses during an outage.
//!
//! It is a task of its own, so that calls go on while their outcomes are being committed.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::backlog::SLICE;
use super::groups::Groups;
use super::judge::{Judge, Ticket};
use super::pace::USUAL_MOST;
use super::ready::ReadyRuns;
use super::service::no_outcome;
use super::shift::{Limits, Shift, Signals};
use super::tenure::Tenure;
use super::window::{Outcome, Resolved, Run, SMALL_BYTES};
use super::{External, Failure, Mode, Rules, Service};
use crate::Result;
use crate::record::Record;

/// How long calls in flight get to end when the node stops. The rest are made again later.
const GRACE: Duration = Duration::from_secs(5);

/// How long an outcome waits for others to share its commit, while more are on their way.
const LINGER: Duration = Duration::from_millis(25);

/// Each change of a row in one transaction makes the next slower, and a key's records mostly change the same.
const LONGEST_RUN: usize = 500;

/// The longest pause before untried records probe an outage that may only be a run of bad ones.
const MAX_UNTRIED_PAUSE: Duration = Duration::from_millis(400);

/// What the caller has to tell.
pub(super) struct Report {
    pub outcomes: Vec<Resolved>,
    pub outage: Option<String>,
}

#[derive(Clone)]
enum Callee {
    External(Arc<dyn External>),
    Groups(Arc<Groups>),
}

pub(super) struct Caller {
    callee: Callee,
    rules: Rules,
    limits: watch::Receiver<Limits>,
    signals: Arc<Signals>,
    tenure: Tenure,
    stop: CancellationToken,
    node_stop: CancellationToken,
    judge: Judge,
    ready: ReadyRuns,
    outcomes: Vec<Resolved>,
    report_at: Option<Instant>,
    /// For an outage, or to keep to the rate.
    paused_until: Option<Instant>,
    /// When the records sent so far will have used up the rate.
    rate_free_at: Instant,
}

/// The outcomes are those of the first records. One that has none was not tried, nor was the rest of its run.
struct Answer {
    runs: Vec<Run>,
    ticket: Ticket,
    began: i64,
    outcomes: Vec<Option<Result<(), Failure>>>,
}

impl Caller {
    pub fn new(shift: &Shift<'_>) -> Self {
        Self {
            callee: match &shift.work.service {
                Service::External(service) => Callee::External(service.clone()),
                Service::Transactional(service) => {
                    Callee::Groups(Arc::new(Groups::new(service.clone(), shift.claim.clone())))
                }
            },
            rules: shift.work.rules,
            limits: shift.limits.subscribe(),
            signals: shift.signals.clone(),
            tenure: shift.tenure.clone(),
            stop: shift.stop.clone(),
            node_stop: shift.node_stop.clone(),
            judge: Judge::new(
                shift.backoff,
                shift.work.rules.indeterminate,
                matches!(shift.work.service, Service::External(_)),
            ),
            ready: ReadyRuns::default(),
            outcomes: Vec::new(),
            report_at: None,
            paused_until: None,
            rate_free_at: Instant::now(),
        }
    }

    /// Runs until the shift stops, or until `--once` would have to wait for long.
    pub async fn run(
        mut self,
        mut runs: mpsc::UnboundedReceiver<Vec<Run>>,
        reports: mpsc::UnboundedSender<Report>,
    ) -> Result<()> {
        let (mut calls, mut deadline, mut stopping) = (FuturesUnordered::new(), None, false);
        let (stop, node_stop, mut changes) = (self.stop.clone(), self.node_stop.clone(), self.limits.clone());
        let (mut stopped, mut node_stopped) = (std::pin::pin!(stop.cancelled()), std::pin::pin!(node_stop.cancelled()));
        let mut store_refusals = self.signals.is_store_refusing.subscribe();
        loop {
            let limits = *self.limits.borrow();
            let is_store_refusing = *store_refusals.borrow_and_update();
            let leaving = stopping || self.gives_up(limits);
            while !leaving
                && !is_store_refusing
                && (calls.len() as i64) < self.judge.limit_concurrency(limits.concurrency)
                && let Some(call) = self.next_call(limits)
            {
                calls.push(call);
            }
            self.signals.calls_in_flight.store(calls.len() as i64, Ordering::SeqCst);
            let last = leaving && (calls.is_empty() || deadline.is_some_and(|at| at <= Instant::now()));
            if self.report_at.is_some_and(|at| last || calls.is_empty() || at <= Instant::now()) {
                let outage = self.judge.outage.as_ref().map(|outage| outage.reason.clone());
                reports.send(Report { outcomes: std::mem::take(&mut self.outcomes), outage }).ok();
                self.report_at = None;
            }
            if last {
                return Ok(());
            }
            let alarm = [self.report_at, self.paused_until, deadline].into_iter().flatten().min();
            tokio::select! {
                biased;
                () = &mut stopped, if !stopping => stopping = true,
                () = &mut node_stopped, if stopping && deadline.is_none() => deadline = Some(Instant::now() + GRACE),
                Some(new) = runs.recv() => {
                    new.into_iter().for_each(|run| self.ready.push(run));
                    self.shorten_pause();
                }
                Some(answer) = calls.next() => {
                    // A turn of this loop costs as much as an answer, so it takes all that are there.
                    let all = std::iter::successors(Some(answer), |_| calls.next().now_or_never().flatten());
                    all.into_iter().try_for_each(|answer| answer.map(|answer| self.hear(answer, limits)))?;
                }
                Ok(()) = changes.changed() => {}
                Ok(()) = store_refusals.changed(), if is_store_refusing => {}
                () = async { sleep_until(alarm.unwrap_or_else(Instant::now)).await }, if alarm.is_some() => {
                    self.paused_until.take_if(|until| *until <= Instant::now());
                }
            }
        }
    }

    fn gives_up(&self, limits: Limits) -> bool {
        let long_outage =
            self.judge.outage.as_ref().is_some_and(|outage| self.judge.backoff.after(outage.pauses).is_none());
        long_outage || (self.judge.backoff.mode == Mode::Once && limits.concurrency <= 0)
    }

    /// A run of bad records looks like an outage, and must not keep the others waiting for long.
    fn shorten_pause(&mut self) {
        if let Some(until) = &mut self.paused_until
            && self.judge.may_be_run_of_bad_records()
            && self.ready.has_untried()
        {
            *until = (*until).min(self.rate_free_at.max(Instant::now() + MAX_UNTRIED_PAUSE));
        }
    }

    fn next_call(&mut self, limits: Limits) -> Option<impl Future<Output = Result<Answer>> + use<>> {
        if self.ready.is_empty() || self.paused_until.is_some() || !self.tenure.holds() {
            return None;
        }
        let (runs, count) = self.next_batch(limits)?;
        if let Some(rate) = limits.rate {
            // A little slack makes up for timers that fire late.
            self.rate_free_at =
                self.rate_free_at.max(Instant::now() - LINGER) + Duration::from_secs_f64(count as f64 / rate);
            self.paused_until = Some(self.rate_free_at).filter(|at| *at > Instant::now());
        }
        let (callee, join, ticket, began) =
            (self.callee.clone(), self.rules.join, self.judge.ticket(), read_wall_clock());
        Some(async move {
            let records: Vec<&Record> = runs.iter().flatten().take(count).map(|item| &item.record).collect();
            let outcomes = match callee {
                Callee::External(service) => {
                    let mut outcomes = service.call(&records).await;
                    outcomes.resize_with(records.len(), || Err(no_outcome()));
                    outcomes.into_iter().map(Some).collect()
                }
                // Boxed, or every call of any service would have their size.
                Callee::Groups(groups) if join => {
                    Box::pin(groups.join(&records, limits.retries)).await?.into_iter().map(Some).collect()
                }
                Callee::Groups(groups) => Box::pin(groups.separate(&records, limits.concurrency > 1)).await?,
            };
            Ok(Answer { runs, ticket, began, outcomes })
        })
    }

    /// The next runs, and how many of their records to send.
    fn next_batch(&mut self, limits: Limits) -> Option<(Vec<Run>, usize)> {
        let may_reorder = limits.concurrency > 1 || self.ready.is_oldest_a_retry();
        let pop = if self.judge.outage.is_some() && may_reorder { ReadyRuns::pop_probe } else { ReadyRuns::pop_oldest };
        let size = match &self.callee {
            Callee::Groups(_) if self.rules.join => {
                let chunk = pop(&mut self.ready)?;
                let count = chunk.len();
                return Some((vec![chunk], count));
            }
            Callee::Groups(groups) => groups.size(),
            Callee::External(service) => service.batch_size(),
        };
        let size = limits.rate.map_or(size, |rate| size.min((rate / 20.0).ceil() as usize));
        let (mut runs, mut count, mut bytes) = (Vec::new(), 0, 0);
        while count < size
            && let Some(run) = if runs.is_empty() { pop(&mut self.ready) } else { self.ready.pop_oldest() }
        {
            count += run.len().min(LONGEST_RUN);
            bytes += run.iter().take(LONGEST_RUN).map(|item| item.record.payload.len()).sum::<usize>();
            // Only keys keep large groups out of each other's way.
            let may_be_large = run[0].record.key.is_some() && bytes < SMALL_BYTES / 2;
            let is_full = run.len() > LONGEST_RUN || (count >= USUAL_MOST && !may_be_large);
            runs.push(run);
            if is_full {
                break;
            }
        }
        Some((runs, count.min(size)))
    }

    fn hear(&mut self, Answer { runs, ticket, began, outcomes }: Answer, limits: Limits) {
        // A chunk under JOIN has had its retries, and must stay in one piece.
        self.judge.retries = if self.rules.join { 0 } else { limits.retries };
        let committed = matches!(&self.callee, Callee::Groups(groups) if groups.is_in_the_store());
        let (before, times, mut results) =
            (self.judge.outage.clone(), (began, read_wall_clock()), outcomes.into_iter());
        let mut urgent = false;
        for mut run in runs {
            let mut own = results.by_ref().take(run.len());
            while let Some(first) = run.front_mut()
                && let Some(Some(result)) = own.next()
            {
                first.history.doubted_at.take_if(|_| self.rules.join);
                let Some(outcome) = self.judge.decide(&mut first.history, ticket, result) else { break };
                let Some(item) = run.pop_front() else { break };
                urgent |= self.rules.max_errors.is_some() && matches!(outcome, Outcome::Failed(_));
                let ends_run = run.is_empty() || (outcome != Outcome::Done && item.record.key.is_some());
                let committed = committed && outcome == Outcome::Done;
                self.outcomes.push(Resolved {
                    item,
                    outcome,
                    committed,
                    times: Some(times),
                    behind: ends_run.then(|| std::mem::take(&mut run)),
                });
            }
            own.for_each(drop);
            self.ready.push(run);
        }
        if self.judge.outage != before {
            let pause = self.judge.outage.as_ref().and_then(|outage| self.judge.backoff.after(outage.pauses));
            self.paused_until = pause.map(|pause| Instant::now() + pause);
            self.shorten_pause();
        }
        if urgent || self.outcomes.len() >= SLICE {
            self.report_at = Some(Instant::now());
        }
        self.report_at.get_or_insert_with(|| Instant::now() + LINGER);
    }
}

/// Milliseconds since 1970, for the log of calls.
fn read_wall_clock() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
