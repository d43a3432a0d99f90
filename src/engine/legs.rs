//! A route has a leg for each of its services, each with a ledger of its own. One transaction appends to them all.

use std::collections::HashMap;

use super::Key;
use crate::error::Result;
use crate::record::NewRecord;
use crate::store::{Appended, Claim, Ledger, MessageId, PollUpdate};

/// Each leg's claim, and how its service finds keys. The first also keeps the source's state.
#[derive(Clone)]
pub struct Legs(pub Vec<(Claim, Option<Key>)>);

/// What became of a message with an id.
#[derive(Debug, Clone, PartialEq)]
pub enum Admitted {
    /// The delivery id of its record on the first leg, whether that is new or not.
    As(String),
    /// Another message has had its id.
    Conflict,
}

impl Legs {
    pub fn first(&self) -> &Claim {
        &self.0[0].0
    }

    /// Goes on with a transaction that has locked the first leg's claim, and leaves it on the last.
    pub(super) async fn append<'a>(
        &'a self,
        mut ledger: Ledger<'a>,
        mut records: Vec<NewRecord>,
        confirmed: bool,
    ) -> Result<(Ledger<'a>, Vec<Appended>)> {
        let mut appended = Vec::new();
        for (i, (claim, key)) in self.0.iter().enumerate() {
            let own = if i + 1 == self.0.len() { std::mem::take(&mut records) } else { records.clone() };
            ledger = ledger.pass_to(claim).await?;
            appended.push(ledger.append(keyed(key, own), confirmed).await?);
        }
        Ok((ledger, appended))
    }

    /// Appends the messages whose ids have not been seen, and commits.
    pub async fn append_unseen(
        &self,
        messages: Vec<(Option<MessageId>, NewRecord)>,
        poll: &PollUpdate,
    ) -> Result<(Vec<Admitted>, Vec<Appended>)> {
        let (ids, records): (Vec<_>, Vec<_>) = messages.into_iter().unzip();
        let (mut ledger, known) = (self.first().begin().await?, Vec::from_iter(ids.iter().flatten()));
        ledger.save_poll(poll).await?;
        // For each id its content, and its delivery id or its place among the new records.
        let mut seen: HashMap<&str, (i64, Result<String, usize>)> = ledger
            .seen(&known)
            .await?
            .into_iter()
            .map(|(i, (content, delivery_id))| (&*known[i].id, (content, Ok(delivery_id))))
            .collect();
        let (mut new, mut new_ids, mut fates) = (Vec::new(), Vec::new(), Vec::new());
        for (id, record) in ids.iter().zip(records) {
            fates.push(match id.as_ref().and_then(|id| Some((id, seen.get(&*id.id)?))) {
                Some((id, (content, fate))) => (id.content == *content).then(|| fate.clone()),
                None => {
                    seen.extend(id.as_ref().map(|id| (&*id.id, (id.content, Err(new.len())))));
                    new_ids.push(id.as_ref());
                    new.push(record);
                    Some(Err(new.len() - 1))
                }
            });
        }
        let (mut ledger, appended) = self.append(ledger, new, true).await?;
        let delivery_ids = Vec::from_iter(appended[0].records.iter().map(|stored| stored.record.delivery_id()));
        for (leg, (claim, _)) in self.0.iter().enumerate().rev() {
            let seen_as =
                |i: usize| if leg == 0 { new_ids[i].cloned() } else { Some(MessageId::of_first_leg(&delivery_ids[i])) };
            let seen = (0..new_ids.len())
                .filter_map(|i| Some((seen_as(i)?, appended[leg].records[i].record.delivery_id())))
                .collect();
            ledger = ledger.pass_to(claim).await?;
            ledger.add_seen(seen).await?;
        }
        ledger.commit("reception").await?;
        let admitted = |fate: Result<String, usize>| Admitted::As(fate.unwrap_or_else(|i| delivery_ids[i].clone()));
        Ok((fates.into_iter().map(|fate| fate.map_or(Admitted::Conflict, admitted)).collect(), appended))
    }
}

/// With the keys that the service finds in them, so that they can be traced, and need not be parsed for it again.
fn keyed(key: &Option<Key>, mut records: Vec<NewRecord>) -> Vec<NewRecord> {
    let Some(key) = key else { return records };
    for record in
        records.iter_mut().filter(|record| record.key.is_none() || (key.names_the_row && record.family.is_none()))
    {
        record.key = record
            .payload
            .as_ref()
            .ok()
            .and_then(|payload| key.of(payload.as_bytes()).ok()?)
            .as_deref()
            .map(Into::into);
    }
    records
}
