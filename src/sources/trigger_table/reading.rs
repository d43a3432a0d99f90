//! From families to records, as of one moment.

use std::collections::HashMap;

use rowgate_adapters::{ErrorKind, Value};

use super::data_rows::{self, Document};
use super::{Plan, TriggerSource, probe};
use crate::engine::Inlet;
use crate::mapping::{Member, too_large};
use crate::record::NewRecord;
use crate::sql::Session;
use crate::trigger_table::{Family, TriggerStatus};
use crate::xsd::Validation;
use crate::{Error, Result};

/// How much data a batch of several families may hold.
const BATCH_BYTES: usize = 8 << 20;

pub(super) struct Reading<'a> {
    pub source: &'a TriggerSource,
    pub plan: &'a Plan,
    pub inlet: &'a Inlet,
    /// When a family is alone, an error that data can cause is its own, and fails it.
    pub alone: bool,
}

impl Reading<'_> {
    pub fn is_due(&self, family: &Family) -> bool {
        family.is_due() && self.plan.mapping.root.table.name.matches(&family.root().table)
    }

    /// A record for each family, except any that changed while it was being read.
    pub async fn records(&self, session: &mut Session, families: Vec<Family>) -> Result<Vec<(Family, NewRecord)>> {
        let read: Vec<_> = match self.documents(session, &families).await {
            Ok(documents) if session.has_snapshots() => families.into_iter().zip(documents).collect(),
            Ok(documents) => self.read_again(session, families.into_iter().zip(documents).collect()).await?,
            Err(error) => {
                let why = match error.kind() {
                    Some(ErrorKind::TooLarge) if self.alone => too_large(self.source.limits.message.0),
                    Some(ErrorKind::Rejected) if self.alone => error.to_string(),
                    _ => return Err(error),
                };
                let fault =
                    |family: &Family| Some(format!("{}: {why}", probe::label(&self.plan.mapping.root, family.root())));
                families
                    .into_iter()
                    .map(|family| (fault(&family), family))
                    .map(|(fault, family)| (family, Document { root: None, fault }))
                    .collect()
            }
        };
        let (mut records, mut validations) = (Vec::with_capacity(read.len()), Vec::new());
        for (family, document) in read {
            let record = self.record(&family, document);
            if let (Ok(xml), Some(schema)) = (&record.payload, &self.source.schema) {
                validations.push((records.len(), schema.begin(xml)));
            }
            records.push((family, record));
        }
        for (i, why) in violations(validations).await? {
            let record = &mut records[i].1;
            let reason = format!("{}: {why}", record.key.as_deref().unwrap_or_default());
            record.remains = std::mem::replace(&mut record.payload, Err(reason)).unwrap_or_default();
        }
        for (_, NewRecord { key, payload, .. }) in &records {
            payload.as_ref().err().inspect(|reason| tracing::warn!(key, reason, "a family has no message"));
        }
        Ok(records)
    }

    async fn documents(&self, session: &mut Session, families: &[Family]) -> Result<Vec<Document>> {
        // A row in memory can be a few times the size of its XML.
        let most_bytes = BATCH_BYTES.max(if self.alone { self.source.limits.message.0.saturating_mul(5) } else { 0 });
        data_rows::read(session, &self.plan.mapping.root, families, &self.source.settings.ignore, most_bytes).await
    }

    /// Without a snapshot, only a family that reads the same twice was whole at one moment.
    async fn read_again(
        &self,
        session: &mut Session,
        mut first: Vec<(Family, Document)>,
    ) -> Result<Vec<(Family, Document)>> {
        let roots: Vec<_> = first.iter().map(|(family, _)| family.root().rowkey.clone()).collect();
        let families = self.plan.table.families(session, &roots).await?;
        let families = Vec::from_iter(families.into_iter().flatten().filter(|family| self.is_due(family)));
        let documents = self.documents(session, &families).await?;
        let second: HashMap<_, _> =
            families.iter().zip(&documents).map(|again| (&again.0.root().rowkey, again)).collect();
        first.retain(|(family, document)| {
            second
                .get(&family.root().rowkey)
                .is_some_and(|(again, reread)| family.has_rows_of(again) && document == *reread)
        });
        Ok(first)
    }

    fn record(&self, family: &Family, Document { root, fault }: Document) -> NewRecord {
        let (mapping, node) = (&self.plan.mapping, &self.plan.mapping.root);
        let values = if let Some(Member::Present { values, .. }) = &root { Some(values) } else { None };
        let key = values
            .filter(|_| !node.key.is_empty())
            .map_or_else(|| probe::label(node, family.root()), |values| node.label(values));
        let amount = values.zip(self.plan.amount).map_or(Ok(0.into()), |(values, i)| {
            let column = node.columns[i].name.as_str();
            self.inlet
                .amount(&values[i])
                .map_err(|why| format!("{key}, column {column}: the ledger cannot take it as an amount: {why}"))
        });
        let payload = match (fault.or_else(|| amount.as_ref().err().cloned()), &root) {
            (None, Some(root)) => mapping.render(root, self.source.limits.message.0),
            (fault, _) => Err(fault.unwrap_or_default()),
        };
        let text = |rowkey: &Value| rowkey.text().map(String::from);
        let witness = family.rows_at(&[TriggerStatus::New]).next().and_then(|(_, rowkey)| text(rowkey));
        NewRecord {
            payload,
            remains: String::new(),
            amount: amount.unwrap_or_default(),
            key: Some(key),
            family: Some(family.format_id()),
            witness,
        }
    }
}

/// Waits on another thread, so that the other batches go on.
async fn violations(validations: Vec<(usize, Validation)>) -> Result<Vec<(usize, String)>> {
    if validations.is_empty() {
        return Ok(vec![]);
    }
    // The last is done last, so the thread is woken once.
    let waiting = || validations.into_iter().rev().filter_map(|(i, own)| Some((i, own.wait().err()?))).collect();
    tokio::task::spawn_blocking(waiting).await.map_err(Error::other)
}
