//! RG_EVENT, what has happened to a record, and RG_ACTION, what operators have done.

use schemars::JsonSchema;
use serde::Serialize;

use super::claims::Ledger;
use super::{RECORD_KEY, Store};
use crate::error::Result;
use crate::record::{RecordId, abridge, random_token};
use crate::sql::{Change, sql};

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Event {
    /// In milliseconds since 1970.
    pub at: i64,
    /// `attempt`, `failed`, `delivered`, `superseded`, `retry`, `reread`, `edit`, `skip` or `replay`.
    pub kind: String,
    /// A node or an operator.
    pub who: Option<String>,
    pub note: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Action {
    /// In milliseconds since 1970.
    pub at: i64,
    pub who: String,
    pub what: String,
}

impl<'a> Ledger<'a> {
    /// Each with its kind and its note. They are put down to the claim's node, or to the visitor.
    pub async fn add_events<'e>(
        &mut self,
        events: impl IntoIterator<Item = (&'e RecordId, &'e str, Option<&'e str>)>,
    ) -> Result<()> {
        let events = self.events(events)?;
        self.transaction.write_all(events.into()).await
    }

    pub(super) fn events<'e>(
        &self,
        events: impl IntoIterator<Item = (&'e RecordId, &'e str, Option<&'e str>)>,
    ) -> Result<Change<'a>> {
        let (now, who) = (jiff::Timestamp::now().as_millisecond(), abridge(&self.claim.lease.node_id, 128));
        let row = |(event_id, (id, kind, note)): (i64, (&RecordId, &str, Option<&str>))| {
            id.row([
                event_id.into(),
                now.into(),
                kind.into(),
                who.as_str().into(),
                note.map(|note| self.tables.reason(note)).into(),
            ])
        };
        let rows: Vec<_> = (random_token() / 2..).zip(events).map(row).collect();
        self.tables.event.inserting(&format!("{RECORD_KEY}, EVENT_ID, MADE_AT, KIND, WHO, NOTE"), rows)
    }
}

impl Store {
    /// Those of each record, the oldest first.
    pub(super) async fn events(&self, ids: &[RecordId]) -> Result<Vec<Vec<Event>>> {
        let (keys, mut events) = (Vec::from_iter(ids.iter().map(RecordId::key)), vec![vec![]; ids.len()]);
        let found = self
            .tables
            .event
            .lookup(&mut self.database.reader().await?, "MADE_AT, KIND, WHO, NOTE", RECORD_KEY, &keys)
            .await?;
        found.into_iter().for_each(|(i, (at, kind, who, note))| events[i].push(Event { at, kind, who, note }));
        events.iter_mut().for_each(|events| events.sort_by_key(|event| event.at));
        Ok(events)
    }

    pub async fn add_action(&self, who: &str, what: &str) -> Result<()> {
        let add = "INSERT INTO RG_ACTION (MADE_AT, ACTION_ID, WHO, WHAT) VALUES ({now}, ?, ?, ?)";
        self.database
            .writer()
            .await?
            .execute(sql!(add, random_token(), abridge(who, 128), self.tables.reason(what)))
            .await
            .map(drop)
    }

    /// The newest first.
    pub async fn actions(&self, limit: usize) -> Result<Vec<Action>> {
        let rows = self
            .database
            .reader()
            .await?
            .fetch(sql!("SELECT MADE_AT, WHO, WHAT FROM RG_ACTION ORDER BY MADE_AT DESC").limit(limit))
            .await?;
        Ok(rows.into_iter().map(|(at, who, what)| Action { at, who, what }).collect())
    }
}
