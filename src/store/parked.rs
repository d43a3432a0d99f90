//! RG_PARKED: records that have left their chunk without being done.
//!
//! The parked records of one key are a queue in TURN order: a head that is waiting or failed,
//! and the rest held. LANE stands for the key. KIN stands for the family, until a newer capture
//! outdates the record and clears it. An operator may mark a head as `retry` or `skipped`, which makes it due.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rowgate_adapters::{Row, Value};
use schemars::JsonSchema;

use super::KEY_BYTES;
use super::failure_kind::get_failure_kind;
use super::tables::Select;
use super::{Claim, Ledger, RECORD_KEY};
use crate::Result;
use crate::family_id::FamilyId;
use crate::record::abridge;
use crate::record::{Execution, Fingerprint, Record, RecordId};
use crate::sql::{Sql, Writes, sql};

/// Ends the reason of a record that a call may have delivered. It is how [`History::may_be_delivered`] is stored.
pub const UNKNOWN_OUTCOME: &str = "; the outcome is unknown";

const PARKED_COLUMNS: &str =
    "CC_EXE_ID, CC_DATE, SEQ, DUE_AT, TURN, ATTEMPTS, TRIES, DOUBTED_AT, SIGHTINGS, KIN, STATE, REASON";

/// The FAMILY of the parked record `t`.
const FAMILY: &str = "(SELECT r.FAMILY FROM RG_RECORD r \
    WHERE r.CC_ID = t.CC_ID AND r.CC_EXE_ID = t.CC_EXE_ID AND r.SEQ = t.SEQ AND r.CC_DATE = t.CC_DATE)";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ParkedState {
    /// To be tried again at this time, in milliseconds since 1970.
    Waiting(i64),
    /// At 16, until something supersedes it.
    Failed,
    /// Behind another record of its key.
    Held,
}

impl ParkedState {
    pub fn due_at(self) -> Option<i64> {
        if let Self::Waiting(due_at) = self { Some(due_at) } else { None }
    }
}

/// What a record has been through.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct History {
    /// Failed calls; they set the back-off.
    pub attempts: i64,
    /// Failed calls that were the record's own fault; they count against CALL_RETRY_CNT.
    pub tries: i64,
    /// When a call failed for a reason yet to be placed.
    pub doubted_at: Option<i64>,
    /// How often it has failed so again after another record got through.
    pub sightings: i64,
    /// Whether a call has ended without telling if the service took the record.
    pub may_be_delivered: bool,
}

#[derive(Debug, Clone)]
pub struct Parked {
    pub id: RecordId,
    pub state: ParkedState,
    pub turn: i64,
    pub history: History,
    /// A newer record would supersede this one, should it fail.
    pub outdated: bool,
    /// It is at 16, and an operator wants it tried again.
    pub is_retried: bool,
}

/// Which newer records take the place of a failed one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Supersede {
    /// A new capture of the same family.
    #[default]
    Family,
    /// Any newer record with the same key. For messages that carry the full state.
    Key,
}

impl Supersede {
    /// What a record has in common with those that it supersedes.
    pub fn kinship(self, record: &Record) -> Option<&Arc<str>> {
        match self {
            Self::Family => record.family.as_ref(),
            Self::Key => record.key.as_ref(),
        }
    }
}

type ReasonAndFamily = (Option<String>, Option<String>);

impl Claim {
    fn fingerprint(&self, text: Option<&str>) -> Value {
        text.map(|text| Fingerprint::of(&[&self.id.to_string(), text]).to_string()).into()
    }

    /// KIN covers only the Rowkey, so whoever finds a record by it must compare the whole [`FamilyId`].
    fn fingerprint_family(&self, family: &str) -> Value {
        self.fingerprint(Some(FamilyId::parse(family).rowkey))
    }

    /// The position of each of these families that has a failed record here, with the reason.
    pub async fn find_failed_families(&self, families: &[&str]) -> Result<Vec<(usize, Option<String>)>> {
        let keys: Vec<_> = families.iter().map(|family| vec![self.fingerprint_family(family)]).collect();
        let select = Select { columns: "REASON", filter: Some("t.STATE = 'failed'"), computed: Some(FAMILY) };
        let found: Vec<(usize, ReasonAndFamily)> =
            self.store().tables.parked.lookup(&mut self.reader().await?, select, "KIN", &keys).await?;
        let is_same_family =
            |index: usize, family: &str| FamilyId::parse(family).matches(FamilyId::parse(families[index]));
        let found = found
            .into_iter()
            .filter(|(index, (_, family))| family.as_ref().is_some_and(|family| is_same_family(*index, family)));
        Ok(found.map(|(index, (reason, _))| (index, reason)).collect())
    }

    /// The highest TURN, or `None` if nothing is parked.
    pub async fn last_turn(&self) -> Result<Option<i64>> {
        let last = sql!("SELECT MAX(TURN) FROM RG_PARKED WHERE CLAIM_ID = ?", self.id);
        Ok(self.reader().await?.fetch_first(last).await?.and_then(|(turn,)| turn))
    }

    /// The waiting records that are due soonest.
    pub async fn waiting(&self, limit: usize) -> Result<Vec<Parked>> {
        let query =
            format!("SELECT {PARKED_COLUMNS} FROM RG_PARKED WHERE CLAIM_ID = ? AND DUE_AT >= 0 ORDER BY DUE_AT");
        self.fetch_parked(sql!(query, self.id).limit(limit)).await
    }

    /// The first records that are held behind the head of this key.
    pub async fn list_held(&self, key: &str, limit: usize) -> Result<Vec<Parked>> {
        let query = format!("SELECT {PARKED_COLUMNS} FROM RG_PARKED WHERE LANE = ? AND STATE = 'held' ORDER BY TURN");
        self.fetch_parked(sql!(query, self.fingerprint(Some(key)).into_text()).limit(limit)).await
    }

    async fn fetch_parked(&self, query: Sql<'_>) -> Result<Vec<Parked>> {
        let mut waiting = Vec::new();
        let add = |(exe_id, date, seq, due_at, turn, attempts, tries, doubted_at, sightings, kin, state, reason)| {
            let may_be_delivered = Option::<String>::is_some_and(reason, |reason| reason.ends_with(UNKNOWN_OUTCOME));
            waiting.push(Parked {
                is_retried: String::eq(&state, "retry"),
                id: self.record_id(exe_id, date, seq),
                state: Option::map_or(due_at, ParkedState::Held, ParkedState::Waiting),
                turn,
                history: History { attempts, tries, doubted_at, sightings, may_be_delivered },
                outdated: Option::<String>::is_none(&kin),
            });
            Ok(())
        };
        self.reader().await?.fetch_each(query, add).await?;
        Ok(waiting)
    }

    fn record_id(&self, exe_id: String, date: String, seq: i64) -> RecordId {
        RecordId { execution: Arc::new(Execution { cc_id: self.cc_id.clone(), exe_id, date }), seq }
    }

    /// The positions of those of `records` that are parked.
    pub async fn parked_among(&self, records: &[&Record]) -> Result<HashSet<usize>> {
        let keys: Vec<_> = records.iter().map(|record| record.id.key()).collect();
        self.positions(Select::default(), RECORD_KEY, &keys).await
    }

    /// The positions of those of `records` whose key has a parked record.
    pub async fn blocked_among(&self, records: &[&Record]) -> Result<HashSet<usize>> {
        let lanes: Vec<_> = records.iter().map(|record| vec![self.fingerprint(record.key.as_deref())]).collect();
        let heads =
            Select { filter: Some("t.STATE IN ('waiting', 'failed', 'retry', 'skipped')"), ..Select::default() };
        self.positions(heads, "LANE", &lanes).await
    }

    async fn positions(&self, select: Select<'_>, key: &str, keys: &[Row]) -> Result<HashSet<usize>> {
        if keys.is_empty() {
            return Ok(HashSet::new());
        }
        let found = self.store().tables.parked.lookup::<Row>(&mut self.reader().await?, select, key, keys).await?;
        Ok(found.into_iter().map(|(position, _)| position).collect())
    }

    /// The parked records that `records` outdate. With each: whose doing it is, and whether it has failed.
    pub async fn outdated_by(&self, records: &[&Record], supersede: Supersede) -> Result<Vec<(usize, RecordId, bool)>> {
        if self.part.is_some() {
            return Ok(vec![]);
        }
        let get_key = |record: &&Record| match (supersede, &record.family) {
            (Supersede::Key, _) => vec![self.fingerprint(record.key.as_deref())],
            (Supersede::Family, Some(family)) => vec![self.fingerprint_family(family)],
            (Supersede::Family, None) => vec![Value::Null],
        };
        let keys: Vec<_> = records.iter().map(get_key).collect();
        let columns = "CC_EXE_ID, CC_DATE, SEQ, STATE, LANE";
        let select = Select { columns, filter: Some("t.KIN IS NOT NULL"), computed: Some(FAMILY) };
        let column = if supersede == Supersede::Key { "LANE" } else { "KIN" };
        let found = self.store().tables.parked.lookup(&mut self.reader().await?, select, column, &keys).await?;
        let mut outdated = Vec::new();
        for (index, (exe_id, date, seq, state, lane, family)) in found {
            let newer = records[index];
            let older = self.record_id(exe_id, date, seq);
            let is_same_order = match Option::<String>::as_deref(&family).map(FamilyId::parse) {
                _ if supersede == Supersede::Key => true,
                Some(older_family) if older_family.has_key_hash() => family.as_deref() == newer.family.as_deref(),
                _ => Value::eq(&lane, &self.fingerprint(newer.key.as_deref())),
            };
            if is_same_order && older < newer.id {
                outdated.push((index, older, matches!(String::as_str(&state), "failed" | "retry")));
            }
        }
        Ok(outdated)
    }
}

impl<'a> Ledger<'a> {
    /// Makes every waiting record due now.
    pub async fn hasten_waiting(&mut self) -> Result<()> {
        let hasten = sql!("UPDATE RG_PARKED SET DUE_AT = 0 WHERE CLAIM_ID = ? AND DUE_AT > 0", self.claim.id);
        self.transaction.execute(hasten).await.map(drop)
    }

    /// Parks records, each with the reason for it. Some may be parked `again`.
    pub(super) async fn park(
        &mut self,
        writes: &mut Writes<'a>,
        records: &[(Record, Parked, Option<String>)],
        again: &[RecordId],
    ) -> Result<()> {
        let (claim, now) = (self.claim, jiff::Timestamp::now().as_millisecond());
        let row = |(record, parked, reason): &(Record, Parked, Option<String>)| {
            let (state, due_at) = match parked.state {
                ParkedState::Waiting(due_at) => ("waiting", Some(due_at)),
                ParkedState::Failed => ("failed", None),
                ParkedState::Held => ("held", None),
            };
            let History { attempts, tries, doubted_at, sightings, .. } = parked.history;
            let lane = claim.fingerprint(record.key.as_deref());
            let kin = match &record.family {
                _ if parked.outdated => Value::Null,
                Some(family) => claim.fingerprint_family(family),
                None => lane.clone(),
            };
            let place = [claim.id.into(), state.into(), lane, kin, parked.turn.into(), due_at.into()];
            let past = [
                attempts.into(),
                tries.into(),
                doubted_at.into(),
                sightings.into(),
                reason.as_ref().map(|why| claim.store().tables.reason(why)).into(),
            ];
            let (key, kind) = (record.key.as_deref(), |why: &String| get_failure_kind(why, record.key.as_deref()));
            let shown = [reason.as_ref().map(kind).into(), key.map(|key| abridge(key, KEY_BYTES)).into(), now.into()];
            parked.id.row(place.into_iter().chain(past).chain(shown))
        };
        self.tables
            .parked
            .delete(&mut self.transaction, RECORD_KEY, &Vec::from_iter(again.iter().map(RecordId::key)))
            .await?;
        let columns = format!(
            "{RECORD_KEY}, CLAIM_ID, STATE, LANE, KIN, TURN, DUE_AT, ATTEMPTS, TRIES, DOUBTED_AT, SIGHTINGS, REASON, KIND, RECORD_KEY, PARKED_AT"
        );
        self.tables.parked.inserting(&columns, records.iter().map(row).collect()).map(|rows| writes.add(rows))
    }

    pub(super) async fn outdate(&mut self, ids: &[RecordId]) -> Result<()> {
        let rows: Vec<_> = ids.iter().map(|id| id.after([Value::Null])).collect();
        self.tables.parked.update(&mut self.transaction, "KIN", RECORD_KEY, None, &rows).await.map(drop)
    }

    /// Removes these records, which are the first of their keys, and gives each key a new head that is due.
    pub(super) async fn unpark(&mut self, ids: &[RecordId]) -> Result<()> {
        // The record behind the last one may have become the head by failing.
        const NEXT: &str = "CASE WHEN NOT EXISTS (SELECT 1 FROM RG_PARKED h WHERE h.LANE = t.LANE \
            AND h.STATE IN ('waiting', 'failed') AND h.TURN > t.TURN) \
            THEN (SELECT MIN(n.TURN) FROM RG_PARKED n WHERE n.LANE = t.LANE AND n.STATE = 'held' AND n.TURN > t.TURN) END";
        let (parked, session) = (&self.tables.parked, &mut *self.transaction);
        let keys: Vec<_> = ids.iter().map(RecordId::key).collect();
        let select = Select { columns: "LANE, TURN", computed: Some(NEXT), filter: None };
        let mut found = parked.lookup::<(Value, i64, Option<i64>)>(session, select, RECORD_KEY, &keys).await?;
        found.sort_by_key(|(_, (_, turn, _))| *turn);
        let next_turns: HashMap<_, _> = found.into_iter().map(|(_, (lane, _, next_turn))| (lane, next_turn)).collect();
        let build_row = |(lane, turn): (Value, Option<i64>)| {
            Some(vec!["waiting".into(), 0.into(), lane, "held".into(), turn?.into()])
        };
        let rows: Vec<_> = next_turns.into_iter().filter_map(build_row).collect();
        parked.update(session, "STATE, DUE_AT", "LANE, STATE, TURN", None, &rows).await?;
        parked.delete(session, RECORD_KEY, &keys).await.map(drop)
    }
}
