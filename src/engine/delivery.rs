//! The service's side of a shift: reads records, has them called, and commits what came of it.

use std::collections::HashSet;
use std::time::Duration;

use rowgate_adapters::Fate;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::allocation::Dealer;
use super::backlog::{Backlog, SLICE, cut_to_size};
use super::backoff::PATIENCE;
use super::caller::{Caller, Report};
use super::progress::DeliveryProgress;
use super::shift::Shift;
use super::window::{Outcome, Resolved, Run, Runs, SMALL_BYTES, Window};
use super::{Mode, Service, now};
use crate::record::RecordId;
use crate::record::{Record, Status};
use crate::store::{CallLog, Halt, Ledger, Parked, Settlement, Side, Stored};
use crate::{Error, Result};

/// How often to look for a route's executions whose day is over.
const TIDY_EVERY: Duration = Duration::from_secs(60);

/// How often to check that due records move.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// When a full window has had no room for this long, its longest queues are parked.
const CONGESTION_TIMEOUT: Duration = Duration::from_secs(1);

/// The most held records in memory. It leaves room below the limit at which no more retries are woken.
const MAX_FOLLOWERS: usize = SLICE * 2 / 5;
/// The same for one key, where each record takes a call and a commit of its own.
const MAX_SINGLE_FOLLOWERS: usize = 32;
/// Fewer for each key do not pay for their query.
const MIN_FOLLOWERS: usize = 8;

/// A node takes about as many records as it gets through in this long, and leaves the rest to others.
const LOOK_AHEAD: Duration = Duration::from_millis(250);

pub(super) struct Delivery<'a> {
    shift: &'a Shift<'a>,
    window: Window,
    to_caller: mpsc::UnboundedSender<Vec<Run>>,
    /// When the next parked record may be due.
    next_due: Option<i64>,
    /// The outage that the store has on show; `None` until we have set it.
    on_show: Option<Option<String>>,
    /// How many outcomes have come since when, and in the period before that.
    heard: (Instant, usize, usize),
    /// The outage that the caller has last reported.
    outage: Option<String>,
    progress: DeliveryProgress,
    /// Since when records have waited to be read while the window had no room.
    full_since: Option<Instant>,
}

impl<'a> Delivery<'a> {
    /// Returns true when nothing is left, and false when it was stopped or `--once` gave up.
    pub async fn run(shift: &'a Shift<'a>, dealer: Option<Dealer>) -> Result<bool> {
        shift.signals.delivery_watchdog.reset();
        let mut ledger = shift.claim.begin().await?;
        ledger.hasten_waiting().await?;
        ledger.commit("start").await?;
        let mut backlog = Backlog::default();
        (backlog.dealer, backlog.whole_chunks) = (dealer, shift.work.rules.join);
        let window = Window::new(backlog, shift.work.rules.supersede, shift.claim.last_turn().await?);
        let ((to_caller, runs), (reports, from_caller)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let calling = Caller::new(shift).run(runs, reports).in_current_span();
        let caller = AbortOnDropHandle::new(shift.work.service.reactor().spawn(calling));
        let (next_due, heard) = (window.last_turn.map(|_| 0), (Instant::now(), 0, 0));
        let mut delivery = Self {
            shift,
            window,
            to_caller,
            next_due,
            on_show: None,
            heard,
            outage: None,
            progress: DeliveryProgress::default(),
            full_since: None,
        };
        let drained = delivery.deliver(from_caller).await?;
        shift.signals.delivery_watchdog.disarm();
        if !drained {
            caller.await.map_err(Error::other)??;
        }
        delivery.tidy().await.map(|()| drained && delivery.next_due.is_none())
    }

    /// Returns true when nothing is left that it would wait for, and false when the caller has left.
    async fn deliver(&mut self, mut from_caller: mpsc::UnboundedReceiver<Report>) -> Result<bool> {
        let (Shift { signals, backoff, limits, .. }, mut tidying, mut closed) =
            (self.shift, interval(TIDY_EVERY), false);
        let (mut limits, mut watching) = (limits.subscribe(), interval(PROGRESS_INTERVAL));
        watching.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            signals.delivery_watchdog.reset();
            let due_in = self.next_due.map(|due| Duration::from_millis((due - now()).max(0) as u64).min(TIDY_EVERY));
            let (has_room, appetite) = (self.window.has_room(), self.appetite());
            let has_more = self.window.backlog.may_have_more() || signals.handover.has_news();
            let will_wait = due_in.is_some_and(|wait| backoff.mode == Mode::Serve || wait <= PATIENCE);
            let is_paused = limits.borrow().concurrency <= 0;
            let has_due_work = !is_paused && (self.window.count > 0 || due_in.is_some());
            self.progress.set_has_due_work(has_due_work && self.shift.claim.part().is_none());
            let is_full = !has_room && has_more && !is_paused && self.outage.is_none();
            self.full_since = is_full.then(|| self.full_since.unwrap_or_else(Instant::now));
            // With nothing left to send, no call will ever tell that an outage is over.
            if !has_more
                && self.window.count == 0
                && due_in.is_none()
                && self.on_show != Some(None)
                && self.shift.claim.part().is_none()
            {
                self.hear(vec![]).await?;
            }
            if closed && !has_more && self.window.count == 0 && !will_wait {
                return Ok(true);
            }
            tokio::select! {
                biased;
                report = from_caller.recv() => match report {
                    Some(report) => self.hear(std::iter::successors(Some(report), |_| from_caller.try_recv().ok()).collect()).await?,
                    None => return Ok(false),
                },
                _ = tidying.tick() => self.tidy().await?,
                // Retries may not crowd new records out.
                () = until(due_in), if has_room && self.window.awake.len() < SLICE / 2 => self.wake().await?,
                () = async {}, if has_room && has_more && appetite > 0 => self.read(appetite).await?,
                () = signals.appended.notified() => {}
                () = signals.nudged.notified() => self.heed_visitor().await?,
                () = signals.closed.cancelled(), if !closed => closed = true,
                Ok(()) = limits.changed() => {}
                _ = watching.tick() => if has_due_work {
                    self.show_outage().await?;
                },
            }
            self.commit().await?;
        }
    }

    async fn heed_visitor(&mut self) -> Result<()> {
        self.window.backlog.look_again();
        self.next_due = self.window.last_turn.map(|_| 0);
        if !self.window.awake.is_empty() {
            let mut ledger = self.shift.claim.begin().await?;
            refuse_skipped(&mut ledger, self.window.awake.iter().cloned().collect()).await?;
            ledger.commit("visit").await?;
        }
        Ok(())
    }

    /// How many more records to take, where other nodes could take them instead.
    fn appetite(&self) -> usize {
        let (concurrency, (_, lately, before)) = (self.shift.limits.borrow().concurrency.max(0) as usize, self.heard);
        match self.window.backlog.dealer {
            _ if self.shift.stop.is_cancelled() => 0,
            Some(_) if concurrency == 0 => 0,
            Some(_) => (2 * concurrency + lately + before).saturating_sub(self.window.count).min(SLICE),
            None => SLICE,
        }
    }

    async fn hear(&mut self, reports: Vec<Report>) -> Result<()> {
        if self.heard.0.elapsed() > LOOK_AHEAD {
            self.heard = (Instant::now(), 0, self.heard.1);
        }
        self.window.is_congested = self.full_since.is_some_and(|since| since.elapsed() >= CONGESTION_TIMEOUT);
        self.outage = None;
        for report in reports {
            self.heard.1 += report.outcomes.len();
            for resolved in report.outcomes {
                match &resolved.outcome {
                    Outcome::Waiting { reason, .. } => self.progress.note_attempt(reason),
                    Outcome::Done | Outcome::Failed(_) => self.progress.note_end(),
                }
                self.log(&resolved);
                self.window.resolve(resolved);
            }
            self.outage = report.outage;
        }
        // The outcomes come first: they are lost if the store fails here.
        self.commit().await?;
        self.show_outage().await
    }

    async fn show_outage(&mut self) -> Result<()> {
        let outage = self.outage.clone().or_else(|| self.progress.find_stall());
        if self.on_show.as_ref() == Some(&outage) {
            return Ok(());
        }
        match (&outage, &self.on_show) {
            (Some(reason), _) => tracing::warn!(reason, "the service is out; backing off"),
            (None, Some(_)) => tracing::info!("the service is no longer out"),
            (None, None) => {}
        }
        let claim = &self.shift.claim;
        if claim.part().is_some() && (outage.is_some() || self.on_show.is_some()) {
            // Another node of the execution may be adding the same row.
            claim.store().show_unclaimed_outage(&claim.cc_id, Side::Service, outage.as_deref()).await.ok();
        }
        match claim.show_outage(Side::Service, outage.as_deref()).await {
            Ok(()) => self.on_show = Some(outage),
            Err(error @ Error::Database { .. }) if self.window.count > 0 => tracing::debug!(%error, "cannot show it"),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn log(&mut self, Resolved { item, outcome, times, .. }: &Resolved) {
        let (id, key) = (|| item.record.delivery_id(), item.record.key.as_deref());
        let failure = match outcome {
            Outcome::Done => None,
            // An execution ends with a summary of its failures; a route never ends.
            Outcome::Failed(reason) if self.shift.claim.part().is_none() => {
                Some(reason).inspect(|_| tracing::warn!(id = id(), key, reason, "rejected"))
            }
            Outcome::Failed(reason) | Outcome::Waiting { reason, .. } => {
                Some(reason).inspect(|_| tracing::debug!(id = id(), key, reason, "failed"))
            }
        };
        if let Some(times) = times.filter(|_| self.shift.work.rules.log_calls) {
            self.window.settlement.calls.push(CallLog {
                id: item.record.id.clone(),
                task: item.task,
                times,
                failure: failure.cloned(),
            });
        }
    }

    /// Takes the next slice of the backlog into the window.
    async fn read(&mut self, appetite: usize) -> Result<()> {
        let (claim, window) = (&self.shift.claim, &mut self.window);
        let records = window.backlog.read(claim, &self.shift.signals.handover, appetite).await?;
        let any_parked = window.last_turn.is_some();
        let any_begun = any_parked && records.iter().any(|stored| window.backlog.chunk(&stored.record.id).begun);
        let parked = if any_begun { claim.parked_among(&borrowed(&records)).await? } else { HashSet::new() };
        let mut arrivals = Vec::with_capacity(records.len());
        for (i, stored) in records.into_iter().enumerate() {
            // These left their chunk in an earlier shift.
            if stored.status == Status::Done || stored.superseded || parked.contains(&i) {
                window.backlog.leave(&stored.record, stored.status);
            } else {
                arrivals.push(stored);
            }
        }
        self.complete(arrivals.iter_mut().collect()).await?;
        let window = &mut self.window;
        let (positions, suspects): (Vec<_>, Vec<_>) =
            borrowed(&arrivals).into_iter().enumerate().filter(|(_, record)| window.may_be_blocked(record)).unzip();
        let blocked = claim.blocked_among(&suspects).await?.into_iter().map(|i| positions[i]).collect();
        if any_parked {
            for (i, older, has_failed) in
                claim.outdated_by(&borrowed(&arrivals), self.shift.work.rules.supersede).await?
            {
                window.outdate(older, has_failed, &arrivals[i]);
            }
        }
        window.admit(arrivals, &blocked);
        Ok(())
    }

    /// Takes parked records that are due into the window.
    async fn wake(&mut self) -> Result<()> {
        let (claim, window, now) = (&self.shift.claim, &mut self.window, now());
        let mut due = claim.waiting(2 * SLICE).await?;
        due.retain(|parked| !window.awake.contains(&parked.id));
        let later = due.split_off(due.partition_point(|parked| parked.state.due_at() <= Some(now)).min(SLICE));
        due.sort_by(|a, b| a.id.cmp(&b.id));
        let ids: Vec<_> = due.iter().map(|parked| parked.id.clone()).collect();
        let mut found = Vec::new();
        for (stored, parked) in claim.records(&ids).await?.into_iter().zip(due) {
            match stored {
                Some(stored) => found.push((stored, parked)),
                None => window.settlement.unparked.push(parked.id),
            }
        }
        let cut_short = cut_to_size(&mut found, |(stored, _)| stored.payload_bytes);
        self.next_due = if cut_short { Some(now) } else { later.first().and_then(|parked| parked.state.due_at()) };
        let retried: Vec<_> =
            found.iter_mut().filter(|(_, parked)| parked.is_retried).map(|(stored, _)| stored).collect();
        if !retried.is_empty() {
            let mut ledger = claim.begin().await?;
            ledger.reopen(retried).await?;
            ledger.commit("reopening").await?;
        }
        self.complete(found.iter_mut().map(|(stored, _)| stored).collect()).await?;
        let per_key_limit = match self.shift.work.service {
            Service::Transactional(_) => MAX_FOLLOWERS,
            Service::External(_) => MAX_SINGLE_FOLLOWERS,
        };
        let share = MAX_FOLLOWERS.saturating_sub(self.window.awake.len()) / found.len().max(1);
        for (stored, parked) in found {
            // Behind a record that has failed before, they would likely be read in vain.
            let is_promising = parked.history.attempts == 0 && !parked.is_retried && !stored.superseded;
            let followers = match &stored.record.key {
                Some(key) if is_promising && share >= MIN_FOLLOWERS && self.window.bytes < SMALL_BYTES => {
                    self.read_followers(key, share.min(per_key_limit)).await?
                }
                _ => vec![],
            };
            self.window.wake(stored, &parked, followers);
        }
        Ok(())
    }

    /// The first records that are held behind the head of `key`, up to any that needs waking by itself.
    async fn read_followers(&self, key: &str, limit: usize) -> Result<Vec<(Stored, Parked)>> {
        let held = self.shift.claim.list_held(key, limit).await?;
        let ids = Vec::from_iter(held.iter().map(|parked| parked.id.clone()));
        let (mut followers, mut total_bytes) = (Vec::new(), 0);
        for (stored, parked) in self.shift.claim.records(&ids).await?.into_iter().zip(held) {
            let Some(stored) = stored.filter(|stored| !stored.superseded) else { break };
            total_bytes += stored.payload_bytes;
            if total_bytes > SMALL_BYTES {
                break;
            }
            followers.push((stored, parked));
        }
        self.complete(followers.iter_mut().map(|(stored, _)| stored).collect()).await?;
        let other_key = followers.iter().position(|(stored, _)| stored.record.key.as_deref() != Some(key));
        followers.truncate(other_key.unwrap_or(followers.len()));
        Ok(followers)
    }

    /// Gives each record its whole payload, and its key if its source has given it none.
    async fn complete(&self, mut records: Vec<&mut Stored>) -> Result<()> {
        self.shift.claim.store().fill_payloads(records.iter_mut().map(|stored| &mut **stored).collect()).await?;
        let Some(key) = &self.shift.work.key else { return Ok(()) };
        for stored in records.into_iter().filter(|stored| stored.record.key.is_none()) {
            match key.of(&stored.record.payload) {
                Ok(key) => stored.record.key = key,
                Err(why) => drop(stored.reason.get_or_insert(why)),
            }
        }
        Ok(())
    }

    /// Commits what the window has decided, and only then lets the next records of each key go.
    async fn commit(&mut self) -> Result<()> {
        let Shift { signals, work, .. } = self.shift;
        let kind = match work.service {
            Service::Transactional(_) if work.rules.join => Runs::ByChunk,
            Service::Transactional(_) => Runs::ByKey,
            Service::External(_) => Runs::Single,
        };
        loop {
            let mut settlement = std::mem::take(&mut self.window.settlement);
            settlement.chunks = self.window.backlog.progress();
            if !settlement.is_empty() {
                self.settle_until_committed(&settlement).await?;
                self.next_due = self.next_due.into_iter().chain(settlement.first_due()).min();
            }
            if !settlement.verdicts.is_empty() {
                signals.announce_verdicts();
            }
            if settlement.ended.iter().any(|ending| ending.failure.is_some()) {
                self.check_errors().await?;
            }
            let runs = self.window.release(kind);
            if !runs.is_empty() {
                self.to_caller.send(runs).ok();
            }
            if !self.window.has_more_to_release() {
                return Ok(());
            }
        }
    }

    /// While the store refuses the outcomes, keeps them and stops the calls. A new shift would repeat those calls.
    async fn settle_until_committed(&mut self, settlement: &Settlement) -> Result<()> {
        let Shift { claim, signals, backoff, node_stop, .. } = self.shift;
        let mut failure_count = 0;
        loop {
            let error = match self.settle(settlement).await {
                Ok(()) => break,
                Err(Error::Database { name, cause }) if cause.fate != Fate::CommitUnknown => {
                    Error::Database { name, cause }
                }
                Err(error) => return Err(error),
            };
            failure_count += 1;
            signals.is_store_refusing.send_replace(true);
            tracing::warn!(%error, "cannot commit outcomes; calls are paused");
            claim.show_outage(Side::Service, Some(&format!("the ledger: {error}"))).await.ok();
            self.on_show = None;
            let Some(pause) = backoff.after(failure_count) else {
                node_stop.cancel();
                return Err(error);
            };
            if node_stop.run_until_cancelled(sleep(pause)).await.is_none() {
                return Err(error);
            }
        }
        signals.is_store_refusing.send_if_modified(std::mem::take);
        Ok(())
    }

    async fn settle(&self, settlement: &Settlement) -> Result<()> {
        let claim = &self.shift.claim;
        let mut ledger = claim.begin().await?;
        let again =
            settlement.parked.iter().filter(|(_, parked, _)| parked.history.attempts > 0 && claim.part().is_none());
        refuse_skipped(&mut ledger, again.map(|(record, ..)| record.id.clone()).collect()).await?;
        ledger.settle(settlement).await?;
        ledger.commit("settlement").await
    }

    async fn check_errors(&self) -> Result<()> {
        let Shift { claim, work, stop, .. } = self.shift;
        if let (Some(most), Some(part)) = (work.rules.max_errors, claim.part())
            && claim.store().recent_errors(&part.execution).await? > most
        {
            stop.cancel();
            claim.store().halt(&part.execution, Halt::Errors, true).await?;
        }
        Ok(())
    }

    async fn tidy(&mut self) -> Result<()> {
        let claim = &self.shift.claim;
        if claim.part().is_none() {
            let mut ledger = claim.begin().await?;
            ledger.end_past_executions().await?;
            ledger.commit("tidy").await?;
            self.window.last_turn = if self.window.last_turn.is_some() { claim.last_turn().await? } else { None };
        }
        Ok(())
    }
}

/// A record that was skipped while it was in memory ends the shift. The next one finds it skipped.
async fn refuse_skipped(ledger: &mut Ledger<'_>, in_memory: Vec<RecordId>) -> Result<()> {
    match ledger.skipped_among(&in_memory).await?.is_empty() {
        true => Ok(()),
        false => Err(Error::Conflict("an operator has skipped a record that was on its way".into())),
    }
}

fn borrowed(records: &[Stored]) -> Vec<&Record> {
    records.iter().map(|stored| &stored.record).collect()
}

async fn until(wait: Option<Duration>) {
    match wait {
        Some(Duration::ZERO) => {}
        Some(wait) => sleep(wait).await,
        None => std::future::pending().await,
    }
}
