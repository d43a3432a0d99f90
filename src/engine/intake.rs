//! The source's side of a route: sweeps, appends, recovery and verdicts.

use std::sync::atomic::Ordering;

use futures_util::future::select_all;
use rowgate_adapters::Value;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Legs;
use super::progress::STALL_TIMEOUT;
use super::shift::{Audience, Shift};
use super::{Mode, Source, Swept};
use crate::record::NewRecord;
use crate::sql::Transaction;
use crate::store::{Appended, Chunk, Claim, MessageId, PollUpdate, Side, Store};
use crate::{Error, Result};

const VERDICTS_AT_ONCE: usize = 500;

/// A source's way into the ledger.
pub struct Inlet {
    legs: Legs,
    audience: Audience,
    pub stop: CancellationToken,
    pub mode: Mode,
}

/// What each leg has been given.
#[must_use]
pub struct Unconfirmed(Vec<Appended>);

impl Inlet {
    /// Appends `records` and commits the source's transaction, so that both happen or neither.
    /// One append at a time.
    pub async fn append(&self, mut source: Transaction, records: Vec<NewRecord>, poll: &PollUpdate) -> Result<()> {
        self.audience.0[0].sweep_watchdog.extend();
        if !source.database().is(self.store().database()) {
            let unconfirmed = source.alongside(self.append_unconfirmed(records, poll)).await?;
            source.commit("capture").await?;
            return self.confirm(unconfirmed).await;
        }
        source.wait_for_locks().await?;
        let mut ledger = self.legs.first().enter(source).await?;
        ledger.save_poll(poll).await?;
        let (ledger, appended) = self.legs.append(ledger, records, true).await?;
        ledger.commit("capture").await.map(|()| self.audience.announce(appended))
    }

    /// The records are safe after this. The source then lets go of them, and [confirms](Self::confirm).
    pub async fn append_unconfirmed(&self, records: Vec<NewRecord>, poll: &PollUpdate) -> Result<Unconfirmed> {
        let mut ledger = self.legs.first().begin().await?;
        ledger.save_poll(poll).await?;
        let (ledger, appended) = self.legs.append(ledger, records, false).await?;
        ledger.commit("append").await?;
        self.legs.first().note_append(&appended[0]);
        Ok(Unconfirmed(appended))
    }

    /// Commits a source's state without any records.
    pub async fn save_poll(&self, poll: &PollUpdate) -> Result<()> {
        let mut ledger = self.legs.first().begin().await?;
        ledger.save_poll(poll).await?;
        ledger.commit("poll-state").await
    }

    pub async fn confirm(&self, Unconfirmed(appended): Unconfirmed) -> Result<()> {
        let chunks = self.confirm_but(&[], "confirm").await?;
        self.audience
            .announce(appended.into_iter().zip(chunks).map(|(own, chunks)| Appended { chunks, ..own }).collect());
        Ok(())
    }

    /// Discards the records at these positions of the append, on every leg. Returns each leg's new chunks.
    async fn confirm_but(&self, discarded: &[usize], what: &str) -> Result<Vec<Vec<Chunk>>> {
        let (mut ledger, mut chunks) = (self.legs.first().begin().await?, Vec::new());
        for (claim, _) in &self.legs.0 {
            ledger = ledger.pass_to(claim).await?;
            chunks.push(ledger.confirm(discarded).await?);
        }
        ledger.commit(what).await.map(|()| chunks)
    }

    /// For a source whose messages come again until they are acknowledged.
    pub async fn append_unseen(&self, messages: Vec<(Option<MessageId>, NewRecord)>, poll: &PollUpdate) -> Result<()> {
        self.legs.append_unseen(messages, poll).await.map(|(_, appended)| self.audience.announce(appended))
    }

    pub fn store(&self) -> &Store {
        self.legs.first().store()
    }

    pub fn cc_id(&self) -> &str {
        &self.legs.first().cc_id
    }

    /// That of the first leg, which keeps the source's state.
    pub fn claim(&self) -> &Claim {
        self.legs.first()
    }

    /// `value` as a record's amount, or why the ledger cannot hold it exactly.
    pub fn amount(&self, value: &Value) -> Result<bigdecimal::BigDecimal, String> {
        self.store().amount(value)
    }

    /// Whether a long sweep should end now.
    pub fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }
}

pub(super) struct Intake<'a> {
    /// That of the first leg.
    shift: &'a Shift<'a>,
    source: &'a dyn Source,
    inlet: Inlet,
    /// Whether the last pass ended well, so that nothing can be unconfirmed.
    sound: bool,
    /// The outage that the store has on show; `None` if that is not known.
    on_show: Option<Option<String>>,
    /// What has held up every sweep since when.
    blocker: Option<(String, Instant)>,
}

impl<'a> Intake<'a> {
    pub fn new(shifts: &'a [Shift<'a>], source: &'a dyn Source) -> Self {
        shifts.iter().for_each(|shift| shift.signals.has_verdicts.store(true, Ordering::SeqCst));
        let inlet = Inlet {
            legs: Legs(shifts.iter().map(|shift| (shift.claim.clone(), shift.work.key.clone())).collect()),
            audience: Audience::of(shifts),
            stop: shifts[0].stop.clone(),
            mode: shifts[0].backoff.mode,
        };
        Self { shift: &shifts[0], source, inlet, sound: false, on_show: None, blocker: None }
    }

    /// Sweeps until the node stops, or once. Returns whether work that was due is left.
    /// An outage of the source does not end the shift: delivery goes on without it.
    pub async fn run(&mut self) -> Result<bool> {
        let Shift { backoff, stop, .. } = self.shift;
        let (signals, mut failures) = (self.inlet.audience.0.clone(), 0);
        let _closing = Vec::from_iter(signals.iter().map(|own| own.closed.drop_guard_ref()));
        loop {
            let pause = match self.pass().await {
                Ok(left) if backoff.mode == Mode::Once => return Ok(left),
                Ok(_) => {
                    failures = 0;
                    self.source.every()
                }
                Err(Error::ClaimLost) => return Err(Error::ClaimLost),
                Err(error) => {
                    (self.sound, failures) = (false, failures + 1);
                    tracing::warn!(%error, "cannot capture");
                    // Ending the shift would lose the outcomes that wait for the store.
                    if let Err(Error::ClaimLost) = self.show_outage(Some(error.to_string())).await {
                        return Err(Error::ClaimLost);
                    }
                    let Some(pause) = backoff.after(failures) else { return Ok(true) };
                    pause
                }
            };
            let judged = select_all(Vec::from_iter(signals.iter().map(|own| Box::pin(own.judged.notified()))));
            tokio::select! {
                () = stop.cancelled() => return Ok(false),
                _ = judged, if self.sound => {}
                () = self.source.changed(), if self.sound => {}
                () = sleep(pause) => {}
            }
        }
    }

    /// Gives the source the last verdicts of the shift. Returns whether any are left.
    pub async fn finish(&self) -> bool {
        self.reflect().await.inspect_err(|error| tracing::warn!(%error, "cannot tell the source")).unwrap_or(true)
    }

    async fn pass(&mut self) -> Result<bool> {
        if !self.sound {
            self.recover().await?;
        }
        self.reflect().await?;
        let watchdog = &self.shift.signals.sweep_watchdog;
        if self.source.has_quick_sweeps() {
            watchdog.reset();
        }
        let swept = self.source.sweep(&self.inlet).await;
        watchdog.disarm();
        let Swept { left, trouble, blocker } = swept?;
        self.sound = true;
        let earlier = self.blocker.take().filter(|(reason, _)| Some(reason) == blocker.as_ref());
        self.blocker = earlier.or(blocker.map(|reason| (reason, Instant::now())));
        let lasting_blocker = self.blocker.as_ref().filter(|(_, since)| since.elapsed() >= STALL_TIMEOUT);
        let trouble = trouble.or(lasting_blocker.map(|(reason, _)| reason.clone()));
        if trouble.is_some() && self.on_show.as_ref() != Some(&trouble) {
            tracing::warn!(trouble, "cannot capture everything");
        }
        self.show_outage(trouble).await.map(|()| left)
    }

    async fn show_outage(&mut self, outage: Option<String>) -> Result<()> {
        if self.on_show.take().as_ref() != Some(&outage) {
            self.shift.claim.show_outage(Side::Source, outage.as_deref()).await?;
        }
        self.on_show = Some(outage);
        Ok(())
    }

    /// Settles an append that was cut short: confirms what the source committed, discards the rest.
    async fn recover(&self) -> Result<()> {
        let claim = &self.shift.claim;
        // Locking the claim waits out a commit of unknown outcome.
        claim.begin().await?.commit("barrier").await?;
        let witnesses = claim.unconfirmed().await?;
        if witnesses.is_empty() {
            self.inlet.audience.announce(vec![]);
            return Ok(());
        }
        let committed = self.source.committed(&Vec::from_iter(witnesses.iter().map(String::as_str))).await?;
        let discarded = Vec::from_iter((0..committed.len()).filter(|&i| !committed[i]));
        self.inlet.confirm_but(&discarded, "recovery").await?;
        self.inlet.audience.announce(vec![]);
        tracing::info!(
            confirmed = witnesses.len() - discarded.len(),
            discarded = discarded.len(),
            "recovered an append"
        );
        Ok(())
    }

    /// Returns whether verdicts are left, as they are while the ERP has their rows locked.
    async fn reflect(&self) -> Result<bool> {
        let mut any_left = false;
        for ((claim, _), signals) in self.inlet.legs.0.iter().zip(&self.inlet.audience.0) {
            if signals.has_verdicts.swap(false, Ordering::SeqCst) {
                let left = self.reflect_all(claim).await;
                signals.has_verdicts.fetch_or(!matches!(left, Ok(false)), Ordering::SeqCst);
                any_left |= left?;
            }
        }
        Ok(any_left)
    }

    async fn reflect_all(&self, claim: &Claim) -> Result<bool> {
        let (mut page, mut left) = (claim.verdicts_after(None, VERDICTS_AT_ONCE).await?, false);
        while !page.is_empty() {
            // A family has failed for as long as any service has refused it.
            for (other, _) in &self.inlet.legs.0 {
                if other.cc_id != claim.cc_id {
                    other
                        .failed_among(&page)
                        .await?
                        .into_iter()
                        .for_each(|(i, reason)| (page[i].failed, page[i].reason) = (true, reason));
                }
            }
            let taken = self.source.reflect(&page).await?;
            left |= taken.len() < page.len();
            let mut ledger = claim.begin().await?;
            ledger.drop_verdicts(&taken).await?;
            ledger.commit("verdicts").await?;
            page = claim.verdicts_after(page.last(), VERDICTS_AT_ONCE).await?;
        }
        Ok(left)
    }
}
