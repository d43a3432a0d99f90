//! `retry`, `edit`, `skip` and `replay`. They only hand work to the route's owner.

use std::collections::BTreeSet;
use std::time::Duration;

use bigdecimal::BigDecimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::App;
use super::failures::record_id;
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::record::{NewRecord, Record, RecordId, Status};
use crate::sources::SourceSettings;
use crate::store::Stored;
use crate::store::{Action, Claim, Resolvable, Store};

const PAGE: usize = 1000;

/// Which of a route's failed records are meant. With neither ids nor a reason, all.
#[derive(Debug, Clone, Default, clap::Args, Deserialize, JsonSchema)]
pub struct Selection {
    pub route: String,
    /// Records, each as EXECUTION/SEQ or by its delivery id
    #[serde(default)]
    pub ids: Vec<String>,
    /// Only those with this reason: its id from `failures`, or a part of its text
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Mean those that wait for another attempt, instead of those that have failed
    #[arg(long)]
    #[serde(default)]
    pub waiting: bool,
    /// Only those that failed at or after this time, in milliseconds since 1970: a group's `first_at`
    #[arg(long, value_name = "MS")]
    pub first_at: Option<i64>,
    /// Only those that failed at or before this time: a group's `last_at`
    #[arg(long, value_name = "MS")]
    pub last_at: Option<i64>,
    /// Do nothing if more records than this match, such as the number that `failures` has shown
    #[arg(long, value_name = "N")]
    pub max_count: Option<usize>,
}

#[derive(Debug, clap::Args, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    #[command(flatten)]
    #[serde(flatten)]
    pub which: Selection,
    /// Read their rows again, instead of sending the messages as they are
    #[arg(long)]
    #[serde(default)]
    pub reread: bool,
    /// Why, for the record
    #[arg(long)]
    pub note: Option<String>,
}

#[derive(Debug, clap::Args, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Skip {
    #[command(flatten)]
    #[serde(flatten)]
    pub which: Selection,
    /// Skip every failed record of the route
    #[arg(long)]
    #[serde(default)]
    pub all: bool,
    /// Why, for the record
    #[arg(long)]
    pub note: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    pub route: String,
    /// `EXECUTION/SEQ`, or a delivery id. Each edit gives a new delivery id, so an outdated one is a conflict.
    pub id: String,
    /// The new XML or JSON.
    pub payload: String,
    /// Why, for the record.
    pub note: Option<String>,
}

#[derive(Debug, clap::Args, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Replay {
    pub route: String,
    /// Delivered records, each as EXECUTION/SEQ or by its delivery id
    #[arg(required = true)]
    pub ids: Vec<String>,
    /// Why, for the record
    #[arg(long)]
    pub note: Option<String>,
    /// Send it even though a newer message with its key has been delivered
    #[arg(long)]
    #[serde(default)]
    pub outdated: bool,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Resolved {
    /// Records that the route's owner will now act on.
    pub records: usize,
    /// Families whose trigger rows were set back to 0.
    pub reread: usize,
    /// Records that were chosen and left alone, and why. At most twenty are named.
    pub left: Vec<String>,
}

impl Resolved {
    fn leave(&mut self, id: &RecordId, why: &str) {
        self.left.extend((self.left.len() < 20).then(|| format!("{}/{}: {why}", id.execution.exe_id, id.seq)));
    }
}

impl Selection {
    fn spelt(&self, verb: &str, note: Option<&str>) -> String {
        let reason = self.reason.iter().map(|reason| format!("--reason {reason:?}"));
        let words = [verb.into(), self.route.clone()].into_iter().chain(self.ids.clone()).chain(reason);
        Vec::from_iter(words.chain(note.map(|note| format!("({note})")))).join(" ")
    }
}

impl App {
    pub async fn actions(&self) -> Result<Vec<Action>> {
        self.store().await?.actions(200).await
    }

    /// It comes before the action, so that none goes unrecorded.
    pub async fn record_action(&self, who: &str, what: &str) -> Result<()> {
        self.store().await?.add_action(who, what).await
    }

    async fn visit(&self, route: &str, who: &str) -> Result<Claim> {
        Ok(self.store().await?.visit(&self.leg(route)?.cc_id, who))
    }

    /// The failed records that are meant, and the waiting ones among them if they are named.
    async fn choose(&self, visit: &Claim, which: &Selection, report: &mut Resolved) -> Result<Vec<Resolvable>> {
        let mut named = which.ids.iter().map(|id| record_id(&visit.cc_id, id)).collect::<Result<BTreeSet<_>>>()?;
        let (mut chosen, mut after, reason) =
            (Vec::new(), None, which.reason.as_ref().map(|reason| reason.to_lowercase()));
        loop {
            let page = visit.store().resolvable(&visit.cc_id, after.as_ref(), PAGE).await?;
            let Some(last) = page.last() else { break };
            after = Some(last.id.clone());
            let is_meant = |record: &Resolvable| {
                let by_reason = reason
                    .as_ref()
                    .map(|reason| record.reason_id == *reason || record.reason.to_lowercase().contains(reason));
                let period = which.first_at.unwrap_or(i64::MIN)..=which.last_at.unwrap_or(i64::MAX);
                if !period.contains(&record.parked_at) {
                    false
                } else if which.ids.is_empty() {
                    by_reason != Some(false) && record.has_failed != which.waiting
                } else {
                    by_reason != Some(false) && named.remove(&record.id)
                }
            };
            chosen
                .extend(page.into_iter().filter(is_meant).map(|record| Resolvable { reason: String::new(), ..record }));
        }
        if let Some(max_count) = which.max_count.filter(|max_count| chosen.len() > *max_count) {
            let count = chosen.len();
            return Err(Error::Conflict(format!("{count} records match, and not {max_count}; nothing was changed")));
        }
        named.iter().for_each(|id| report.leave(id, "it has not failed, or is resolved already"));
        Ok(chosen)
    }

    pub async fn retry(&self, retry: &Retry, who: &str) -> Result<Resolved> {
        let (visit, mut report, note) =
            (self.visit(&retry.which.route, who).await?, Resolved::default(), retry.note.as_deref());
        let route = self.leg(&retry.which.route)?.route;
        let source = self.wire()?.iter().find(|wired| wired.name == *route).map(|wired| &wired.source);
        if retry.reread && source.is_none() {
            return Err(Error::Request("only a route from a trigger table can read its rows again".into()));
        }
        let chosen = self.choose(&visit, &retry.which, &mut report).await?;
        self.record_action(who, &retry.which.spelt(if retry.reread { "retry --reread" } else { "retry" }, note))
            .await?;
        for page in chosen.chunks(PAGE) {
            let ids = |is_meant: &dyn Fn(&Resolvable) -> bool| {
                Vec::from_iter(page.iter().filter(|record| is_meant(record)).map(|record| record.id.clone()))
            };
            // One that never had a message can only be made anew.
            let is_resent = |record: &Resolvable| record.was_sent && !retry.reread;
            let (resent, remade, waiting) = (
                ids(&|own| own.has_failed && is_resent(own)),
                ids(&|own| own.has_failed && !is_resent(own)),
                ids(&|own| !own.has_failed),
            );
            waiting.iter().for_each(|id| report.leave(id, "it is being tried again already"));
            let mut rearmed = BTreeSet::new();
            if let Some(source) = source {
                let records = visit.store().records(&remade, 0).await?.into_iter().flatten();
                let (ids, families): (Vec<_>, Vec<_>) =
                    records.filter_map(|stored| Some((stored.record.id, stored.record.family?))).unzip();
                rearmed.extend(
                    source
                        .rearm(&Vec::from_iter(families.iter().map(|family| &**family)))
                        .await?
                        .into_iter()
                        .map(|i| ids[i].clone()),
                );
            }
            let taken_back = self.take_back_files(&visit, &retry.which.route, &remade).await?;
            rearmed.extend(taken_back.iter().cloned());
            let why = if source.is_some() {
                "its trigger rows are locked or gone"
            } else {
                "it has no message; edit it, or send it in again"
            };
            remade.iter().filter(|id| !rearmed.contains(id)).for_each(|id| report.leave(id, why));
            let mut ledger = visit.begin().await?;
            ledger.mark_skipped(&taken_back, "its file is read again").await?;
            ledger.add_events(rearmed.iter().map(|id| (id, "reread", note))).await?;
            (report.records, report.reread) =
                (report.records + ledger.mark_for_retry(&resent, note).await?, report.reread + rearmed.len());
            ledger.commit("retry").await?;
        }
        Ok(report)
    }

    /// Puts the refused files of these records back in the route's inbox, if it has one. Returns those that it found.
    async fn take_back_files(&self, visit: &Claim, route: &str, ids: &[RecordId]) -> Result<Vec<RecordId>> {
        let SourceSettings::Directory(inbox) = &self.leg(route)?.settings.from else { return Ok(vec![]) };
        let mut taken_back = Vec::new();
        for stored in visit.store().records(ids, 0).await?.into_iter().flatten() {
            if let Some((family, reason)) = stored.record.family.as_ref().zip(stored.reason.as_ref())
                && inbox.take_back(self.file.directory(), family, reason, self.config.limits)?
            {
                taken_back.push(stored.record.id);
            }
        }
        Ok(taken_back)
    }

    pub async fn skip(&self, Skip { which, all, note }: &Skip, who: &str) -> Result<Resolved> {
        if note.trim().is_empty()
            || *all != (which.ids.is_empty() && which.reason.as_ref().is_none_or(|reason| reason.trim().is_empty()))
        {
            return Err(Error::Request("a skip needs a note, and either ids, a reason, or `all`".into()));
        }
        let (visit, mut report) = (self.visit(&which.route, who).await?, Resolved::default());
        let chosen = Vec::from_iter(self.choose(&visit, which, &mut report).await?.into_iter().map(|record| record.id));
        self.record_action(who, &which.spelt("skip", Some(note))).await?;
        for ids in chosen.chunks(PAGE) {
            let mut ledger = visit.begin().await?;
            report.records += ledger.mark_skipped(ids, note).await?;
            ledger.commit("skip").await?;
        }
        Ok(report)
    }

    /// The edit and the retry are one transaction, so that only the last version can ever leave.
    pub async fn edit(&self, Edit { route, id, payload, note }: &Edit, who: &str) -> Result<Resolved> {
        let (visit, limits) = (self.visit(route, who).await?, self.config.limits);
        if payload.len() > limits.message.0 {
            return Err(Error::Request(crate::mapping::too_large(limits.message.0)));
        }
        let fields = Fields::parse(payload.as_bytes(), limits).map_err(Error::Request)?;
        let ids = [record_id(&visit.cc_id, id)?];
        let stored = visit
            .store()
            .whole_records(&ids)
            .await?
            .pop()
            .ok_or_else(|| Error::Missing(format!("`{route}` has no record {id}")))?;
        let amount = self.edited_amount(visit.store(), route, &stored.record, &fields)?;
        let which = Selection { route: route.clone(), ids: vec![id.clone()], ..Selection::default() };
        self.record_action(who, &which.spelt("edit", note.as_deref())).await?;
        let mut ledger = visit.begin().await?;
        let delivery_id = ledger.get_delivery_id(&ids[0]).await?;
        // `EXECUTION/SEQ` does not tell which version its author has seen.
        let is_outdated =
            if id.contains('/') { ledger.is_last_edited_by_another(&ids[0]).await? } else { *id != delivery_id };
        if is_outdated {
            return Err(Error::Conflict(format!(
                "record {id} has a newer edit; read it again, and edit it as {delivery_id}"
            )));
        }
        let is_edited = ledger.edit(&stored, payload, &amount, note.as_deref()).await?;
        let records = ledger.mark_for_retry(&ids, None).await?;
        ledger.commit("edit").await?;
        let not_failed = || Error::Conflict(format!("record {id} has not failed, or is being tried again"));
        is_edited.then(|| Resolved { records, ..Resolved::default() }).ok_or_else(not_failed)
    }

    fn edited_amount(&self, store: &Store, route: &str, old: &Record, new: &Fields<'_>) -> Result<BigDecimal> {
        let settings = self.leg(route)?.settings;
        let Some(name) = &settings.amount else { return Ok(old.amount.clone()) };
        let amount_in = |fields: &Fields<'_>| store.amount(&fields.get(name.get_ref())?);
        // From tables it names a column, which the mapping may have put anywhere, or nowhere.
        let is_elsewhere = matches!(settings.from, SourceSettings::TriggerTable(_))
            && Fields::parse(&old.payload, self.config.limits)
                .map_or(new.get(name.get_ref()).is_err(), |before| amount_in(&before).as_ref() != Ok(&old.amount));
        if is_elsewhere { Ok(old.amount.clone()) } else { amount_in(new).map_err(Error::Request) }
    }

    /// Each becomes a new record with a new delivery id, so that its target does not take it for a repeat.
    pub async fn replay(&self, Replay { route, ids, note, outdated }: &Replay, who: &str) -> Result<Resolved> {
        let (visit, mut report) = (self.visit(route, who).await?, Resolved::default());
        let wanted = Vec::from_iter(ids.iter().map(|id| record_id(&visit.cc_id, id)).collect::<Result<BTreeSet<_>>>()?);
        let which = Selection { route: route.clone(), ids: ids.clone(), ..Selection::default() };
        self.record_action(who, &which.spelt("replay", note.as_deref())).await?;
        for some in wanted.chunks(100) {
            let found = visit.store().whole_records(some).await?;
            let mut overtaken = BTreeSet::new();
            for (i, Stored { record, .. }) in found.iter().enumerate().filter(|_| !outdated) {
                let is_news =
                    |newest: Record| newest.payload != record.payload && wanted.binary_search(&newest.id).is_err();
                overtaken.extend(visit.newest_of_key(record).await?.is_some_and(is_news).then_some(i));
            }
            let mut ledger = visit.begin_between_appends(Duration::from_secs(10)).await?;
            // It would overtake a newer record, or supersede one that fails.
            let mut blocked = BTreeSet::new();
            for (i, stored) in found.iter().enumerate() {
                blocked.extend(ledger.has_unresolved(stored.record.key.as_deref()).await?.then_some(i));
            }
            let (mut replayed, mut records) = (Vec::new(), Vec::new());
            for id in some {
                match found
                    .iter()
                    .enumerate()
                    .find(|(_, stored)| stored.record.id == *id && stored.status == Status::Done)
                {
                    None => report.leave(id, "it has not been delivered"),
                    Some((i, _)) if blocked.contains(&i) => {
                        report.leave(id, "another record of its key is not resolved yet")
                    }
                    Some((i, _)) if overtaken.contains(&i) => {
                        report.leave(id, "a newer message with its key has gone; replay that too, or say --outdated")
                    }
                    Some((_, Stored { record, .. })) => {
                        let copy =
                            NewRecord::plain(String::from_utf8_lossy(&record.payload).into(), record.amount.clone());
                        records.push(NewRecord { key: record.key.as_deref().map(Into::into), ..copy });
                        replayed.push(id);
                    }
                }
            }
            ledger.add_events(replayed.iter().map(|id| (*id, "replay", note.as_deref()))).await?;
            ledger.append(records, true).await?;
            ledger.commit("replay").await?;
            report.records += replayed.len();
        }
        Ok(report)
    }
}
