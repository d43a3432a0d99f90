//! The `service` writer: each item becomes a record for a service, without passing through the ledger.

use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Sink, Target, persist};
use crate::engine::Service;
use crate::error::{Error, Result};
use crate::jobs::item::each_sound;
use crate::jobs::{Context, Item, Setup};
use crate::record::{Execution, Record, RecordId};
use crate::setting::Located;
use crate::sql::Database;

/// A service on a database takes a chunk in one transaction. Any other gets each item at least once, in order.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServiceWriter {
    /// The service's name.
    pub(super) service: Located,
}

impl ServiceWriter {
    pub(super) async fn build(&self, setup: &Setup<'_>) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(setup.host.service(&self.service).await?))
    }
}

#[async_trait]
impl Sink for Service {
    fn database(&self) -> Option<&Database> {
        if let Self::Transactional(service) = self { Some(service.database()) } else { None }
    }

    fn usual_chunk(&self) -> usize {
        1000
    }

    async fn prepare(&self, items: &mut [Item], context: &Context) -> Result<()> {
        // A normal task's one item is empty, and stands for what the task was given.
        let given = context.facts.job.parameters.iter().chain(&context.facts.partition);
        let given = serde_json::to_string(&std::collections::BTreeMap::from_iter(given)).map_err(Error::other)?;
        each_sound(items, |item| {
            item.check_exponents()?;
            item.output = if item.names.is_empty() && item.message.is_none() { given.clone() } else { item.payload()? };
            Ok(())
        });
        Ok(())
    }

    async fn write(&self, target: Target<'_>, items: &mut [&mut Item], context: &Context) -> Result<()> {
        let (job, seq) = (&context.facts.job, context.facts.seq);
        let execution = Arc::new(Execution::new(&job.job, &format!("{}-{seq}", job.id)));
        let record = |item: &&mut Item| {
            let (id, payload) =
                (RecordId { execution: execution.clone(), seq: item.number }, item.output.clone().into());
            // After a restart, a query may have another row in an item's place.
            let tag = xxhash_rust::xxh3::xxh3_64_with_seed(item.output.as_bytes(), job.tag as u64) as u32;
            Record { id, tag, amount: 0.into(), payload, header: None, key: None, family: None }
        };
        let records: Vec<_> = items.iter().map(record).collect();
        match self {
            Self::Transactional(service) => {
                let (transaction, all) = (target.transaction(), Vec::from_iter(&records));
                let mut rest = all.as_slice();
                while !rest.is_empty() {
                    rest = match service.apply(transaction, rest, None).await? {
                        0 => &rest[service.apply(transaction, &rest[..1], None).await?.max(1)..],
                        applied => &rest[applied..],
                    };
                }
            }
            Self::External(service) => {
                let mut refused = 0;
                for (items, records) in items.chunks_mut(service.batch_size()).zip(records.chunks(service.batch_size()))
                {
                    if refused > target.skips_left {
                        items
                            .iter_mut()
                            .for_each(|item| item.fault = Some("it was not sent, after too many were refused".into()));
                        continue;
                    }
                    let outcomes = service.call(&Vec::from_iter(records)).await;
                    for ((item, record), outcome) in items.iter_mut().zip(records).zip(outcomes) {
                        item.fault = persist(outcome, || self.call_alone(record), target.retry_limit, context).await?;
                        refused += i64::from(item.fault.is_some());
                    }
                }
            }
        }
        Ok(())
    }
}
