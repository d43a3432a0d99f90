//! The `procedure` and `query` sources: what a call returns becomes messages, and whatever it
//! marks commits only once they are safe in the ledger.

mod cursor;
mod messages;
mod page_limit;
mod poll;
mod repeats;

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use rowgate_adapters::database::Access;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::cron::{Cron, MAX_CLOCK_CORRECTION_MS};
use crate::engine::{Inlet, Mode, Source, Swept};
use crate::record::Fingerprint;
use crate::setting::{Limits, Located, Period, yes};
use crate::sql::Database;
use crate::store::{PollUpdate, Timer};
use crate::{Error, Result};
use cursor::{Cursor, Pass};
use poll::{Page, Poll};

/// `from = { type = "procedure", … }`, or `"query"`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PollSettings {
    /// The one to poll.
    pub database: Located,
    /// The procedure or set-returning function.
    call: Option<Located>,
    /// For a query: its text.
    sql: Option<Located>,
    /// For a query: a statement that marks a row as taken. It runs for each row, and binds its columns.
    mark: Option<Located>,
    /// Accepts a `mark` that changes no row. By default that fails the poll.
    #[serde(default)]
    allow_no_rows: bool,
    /// Constants, by the name of the parameter or bind.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    parameters: BTreeMap<Located, toml::Value>,
    /// A value that one poll hands to the next.
    cursor: Option<Cursor>,
    /// For how long rows behind the `cursor` are read again, in case one commits late.
    /// Default 5m; on PostgreSQL, until the transactions that were open have ended.
    overlap: Option<Period>,
    /// The pause between two polls. Default 10s.
    every: Option<Period>,
    /// The five fields of a crontab line, instead of `every`.
    cron: Option<Cron>,
    /// That of `cron`. Default the machine's.
    time_zone: Option<Located>,
    /// The longest that a poll may take. Default the database's `timeout`.
    timeout: Option<Period>,
    /// Polls again at once while there is data.
    #[serde(default = "yes")]
    drain: bool,
    /// The root element of each row's message. Left out, the rows are XML already.
    element: Option<Located>,
    /// One for each further result set.
    #[serde(default)]
    children: Vec<Children>,
    /// The column whose value orders the messages. Left out, the route's `concurrency` defaults to 1.
    pub key: Option<Located>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Children {
    /// The element that each of its rows becomes.
    element: Located,
    /// The column, of both result sets, that says whose child a row is.
    on: Located,
}

struct Polled {
    database: Database,
    settings: PollSettings,
    poll: Poll,
    amount: Option<Located>,
    limits: Limits,
    zone: TimeZone,
    /// When `cron` fires next, as the store last said.
    due: Mutex<Option<Timestamp>>,
}

impl PollSettings {
    pub fn has_cursor(&self) -> bool {
        self.cursor.is_some()
    }

    /// The same for two sources on one database that would take each other's rows. One with a cursor takes none.
    pub fn place(&self) -> Option<String> {
        let marking =
            self.call.as_ref().filter(|_| self.cursor.is_none()).or(self.mark.as_ref().and(self.sql.as_ref()))?;
        Some(format!(
            "{} {:?}",
            marking.get_ref().to_lowercase(),
            Vec::from_iter(self.parameters.values().map(ToString::to_string))
        ))
    }

    pub async fn build(
        &self,
        database: &Database,
        amount: Option<&Located>,
        limits: Limits,
    ) -> Result<Box<dyn Source>> {
        let conflicts = [
            (self.cron.is_some() && self.every.is_some(), "the source takes only one of `every` and `cron`"),
            (self.time_zone.is_some() && self.cron.is_none(), "`time_zone` has no effect without `cron`"),
            (self.overlap.is_some() && self.cursor.is_none(), "`overlap` has no effect without a `cursor`"),
            (self.allow_no_rows && self.mark.is_none(), "`allow_no_rows` has no effect without `mark`"),
        ];
        if let Some((_, message)) = conflicts.into_iter().find(|(is_conflict, _)| *is_conflict) {
            return Err(Error::setting(&self.database, message));
        }
        let zone = crate::cron::time_zone(self.time_zone.as_ref())?;
        self.check_names()?;
        Ok(Box::new(Polled {
            database: database.with_timeout(self.timeout),
            poll: Poll::new(self, &mut database.reader().await?).await?,
            settings: self.clone(),
            amount: amount.cloned(),
            limits,
            due: Mutex::default(),
            zone,
        }))
    }
}

#[async_trait]
impl Source for Polled {
    fn every(&self) -> Duration {
        // A long sleep would not notice the clock being set.
        let until = |due: Timestamp| {
            Duration::try_from(Timestamp::now().duration_until(due)).unwrap_or_default().min(Duration::from_secs(60))
        };
        self.due().map_or(self.settings.every.unwrap_or(Period::seconds(10)).0, until)
    }

    async fn sweep(&self, inlet: &Inlet) -> Result<Swept> {
        let Some(cron) = &self.settings.cron else { return self.drain(inlet).await.map(|()| Swept::default()) };
        // The store has the time, so that a firing is neither repeated by the route's next owner nor lost in between.
        let (store, id) = (inlet.store(), format!("poll {}", inlet.cc_id()));
        let spec = Fingerprint::of(&[&cron.line, self.zone.iana_name().unwrap_or_default()]).short();
        let known = store.timers().await?.remove(&id);
        let next_firing = cron.after(Timestamp::now(), &self.zone).unwrap_or(Timestamp::MAX).as_millisecond();
        let is_current = |timer: &Timer| timer.spec == spec && timer.due_at <= next_firing + MAX_CLOCK_CORRECTION_MS;
        let mut due = known.filter(is_current).and_then(|timer| Timestamp::from_millisecond(timer.due_at).ok());
        if inlet.mode == Mode::Once || due.is_some_and(|due| due <= Timestamp::now()) {
            self.drain(inlet).await?;
            due = due.filter(|_| inlet.is_stopping());
        }
        if due.is_none() {
            let next = *due.insert(cron.after(Timestamp::now(), &self.zone).unwrap_or(Timestamp::MAX));
            if let Some(moved) = store.move_timer(&id, known, Timer { spec, due_at: next.as_millisecond() }).await? {
                moved.commit("timer").await?;
            }
        }
        *self.due() = due;
        Ok(Swept::default())
    }
}

impl Polled {
    fn due(&self) -> std::sync::MutexGuard<'_, Option<Timestamp>> {
        self.due.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Polls, and again for as long as that brings more.
    async fn drain(&self, inlet: &Inlet) -> Result<()> {
        if let Some(cursor) = &self.settings.cursor {
            return Pass::run(self, cursor, inlet).await;
        }
        let mut previous = Vec::new();
        loop {
            let mut transaction = self.database.begin(Access::Write).await?;
            let Page { sets, may_have_marked, .. } =
                match self.poll.run(&self.settings, &mut transaction, None, self.limits).await {
                    Ok(page) => page,
                    Err(error) => return transaction.abandon(error).await,
                };
            // One that marks nothing would give the same rows for ever.
            if sets == previous && !sets.is_empty() {
                transaction.rollback().await;
                return Ok(());
            }
            let records: Vec<_> = match self.convert_rows(&sets, inlet) {
                Ok(rows) => rows.into_iter().map(|row| row.record).collect(),
                Err(error) => return transaction.abandon(error).await,
            };
            if records.is_empty() {
                return transaction.commit("poll").await;
            }
            inlet.append(transaction, records, &PollUpdate::default()).await?;
            if !self.settings.drain || !may_have_marked || inlet.is_stopping() {
                return Ok(());
            }
            previous = sets;
        }
    }
}
